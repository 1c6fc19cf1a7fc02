use std::time::Duration;

use super::{object, open_enum};

object! {
    /// The name and version of a client or a server, by its own word.
    pub struct Implementation {
        defaulted {
            /// The name for programs.
            name: String,
            /// The program's version.
            version: String,
        }
        optional {
            /// The name for people.
            title: String,
            /// What it does.
            description: String,
            /// Its home page.
            website_url: String,
            /// Its icons.
            icons: Vec<Icon>,
        }
    }

    /// An image that stands for something in a user interface.
    pub struct Icon {
        required {
            /// An `https:` or `data:` URI.
            src: String,
        }
        optional {
            /// The image's media type.
            mime_type: String,
            /// Sizes such as `48x48`, or `any`.
            sizes: Vec<String>,
            /// The background that it suits: `light` or `dark`.
            theme: String,
        }
    }

    /// Hints on how to use or show a piece of content.
    pub struct Annotations {
        optional {
            /// Whom it is for.
            audience: Vec<Role>,
            /// How much it matters, from 0 to 1.
            priority: f64,
            /// When it last changed, in ISO 8601.
            last_modified: String,
        }
    }

    /// The parameters of a list request.
    pub struct ListRequest {
        optional {
            /// Where the previous page ended.
            cursor: String,
        }
    }

    /// A directory or file that the client lets the server work on.
    pub struct Root {
        required {
            /// A `file:` URI.
            uri: String,
        }
        optional {
            /// The name for people.
            name: String,
        }
    }

    /// The result of `roots/list`.
    pub struct ListRootsResult {
        required {
            /// The client's roots.
            roots: Vec<Root>,
        }
    }
}

impl From<&str> for Icon {
    fn from(src: &str) -> Self {
        Self::new(src)
    }
}

open_enum! {
    /// Who speaks in a conversation.
    #[derive(Default)]
    pub enum Role {
        #[default]
        User = "user",
        Assistant = "assistant",
    }

    /// Who may reuse a cached result: anyone, or only the same caller.
    #[derive(Default)]
    pub enum CacheScope {
        Public = "public",
        #[default]
        Private = "private",
    }
}

/// How long a 2026-07-28 client may [reuse] a result. The default is not at all.
///
/// [reuse]: https://modelcontextprotocol.io/specification/2026-07-28/server/utilities/caching
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheHint {
    /// How long the result stays fresh.
    pub ttl: Duration,
    /// Who may reuse it.
    pub scope: CacheScope,
}

impl CacheHint {
    /// Only the same caller may reuse the result.
    pub fn private(ttl: Duration) -> Self {
        Self { ttl, scope: CacheScope::Private }
    }

    /// The result is the same for everyone, and shared caches may hold it.
    pub fn public(ttl: Duration) -> Self {
        Self { ttl, scope: CacheScope::Public }
    }

    /// `ttl` as the wire writes it.
    pub fn ttl_ms(&self) -> i64 {
        self.ttl.as_millis().try_into().unwrap_or(i64::MAX)
    }
}
