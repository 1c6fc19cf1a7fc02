use super::content::{from_base64, to_base64};
use super::{Annotations, CacheHint, CacheScope, Icon, UnexpectedResult, object};

object! {
    /// A resource as a server lists it.
    pub struct ResourceInfo {
        required {
            /// The URI to read it by.
            uri: String,
        }
        defaulted {
            /// The name for programs.
            name: String,
        }
        optional {
            /// The name for people.
            title: String,
            /// What it holds.
            description: String,
            /// Its media type.
            mime_type: String,
            /// Its size in bytes.
            #[serde(deserialize_with = "crate::json::lenient::optional_integer")]
            size: i64,
            /// How to use or show it.
            annotations: Annotations,
            /// Its icons.
            icons: Vec<Icon>,
        }
    }

    /// A family of resources as a server lists it.
    pub struct ResourceTemplateInfo {
        required {
            /// An RFC 6570 template of their URIs.
            uri_template: String,
        }
        defaulted {
            /// The name for programs.
            name: String,
        }
        optional {
            /// The name for people.
            title: String,
            /// What they hold.
            description: String,
            /// Their media type.
            mime_type: String,
            /// How to use or show them.
            annotations: Annotations,
            /// Their icons.
            icons: Vec<Icon>,
        }
    }

    /// One page of `resources/list`.
    pub struct ListResourcesResult {
        defaulted {
            /// The resources on this page.
            resources: Vec<ResourceInfo>,
        }
        optional {
            /// Where the next page starts.
            next_cursor: String,
        }
    }

    /// One page of `resources/templates/list`.
    pub struct ListResourceTemplatesResult {
        defaulted {
            /// The templates on this page.
            resource_templates: Vec<ResourceTemplateInfo>,
        }
        optional {
            /// Where the next page starts.
            next_cursor: String,
        }
    }

    /// The parameters of `resources/read`.
    pub struct ReadResourceRequest {
        required {
            /// The resource's URI.
            uri: String,
        }
    }

    /// The result of `resources/read`.
    pub struct ReadResourceResult {
        defaulted {
            /// The resource, or its parts.
            contents: Vec<ResourceContents>,
        }
        optional {
            /// For how many milliseconds a client may reuse it.
            #[serde(deserialize_with = "crate::json::lenient::optional_integer")]
            ttl_ms: i64,
            /// Who may reuse it.
            cache_scope: CacheScope,
        }
    }

    /// What a resource holds: text or bytes.
    pub struct ResourceContents {
        required {
            /// The resource's URI.
            uri: String,
        }
        optional {
            /// Its media type.
            mime_type: String,
            /// Its text.
            text: String,
            /// Its bytes, in Base64.
            blob: String,
        }
    }
}

impl ResourceContents {
    /// Contents that are bytes.
    pub fn from_bytes(uri: impl Into<String>, bytes: impl AsRef<[u8]>) -> Self {
        Self::new(uri).blob(to_base64(bytes.as_ref()))
    }

    /// The decoded bytes, or those of the text.
    pub fn bytes(&self) -> Result<Vec<u8>, UnexpectedResult> {
        match (&self.blob, &self.text) {
            (Some(blob), _) => from_base64(blob),
            (None, Some(text)) => Ok(text.clone().into_bytes()),
            (None, None) => Err(UnexpectedResult::shape(format!("{} has no contents", self.uri))),
        }
    }
}

impl ReadResourceResult {
    /// Lets 2026-07-28 clients reuse the result.
    pub fn cache(self, hint: CacheHint) -> Self {
        self.ttl_ms(hint.ttl_ms()).cache_scope(hint.scope)
    }

    /// The text, a line for each part. Fails if a part is not text.
    pub fn text(&self) -> Result<String, UnexpectedResult> {
        let texts = self.contents.iter().map(|part| {
            let not_text = || UnexpectedResult::shape(format!("{} is not text", part.uri));
            part.text.as_deref().ok_or_else(not_text)
        });
        Ok(texts.collect::<Result<Vec<_>, _>>()?.join("\n"))
    }
}
