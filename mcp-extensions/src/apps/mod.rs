//! [MCP Apps]: HTML views that a host shows for a tool's results.
//!
//! [MCP Apps]: https://github.com/modelcontextprotocol/ext-apps/blob/main/specification/2026-01-26/apps.mdx

mod meta;
#[cfg(feature = "server")]
mod server;

pub use meta::{Csp, Permissions, Ui, ViewMeta};
#[cfg(feature = "server")]
pub use server::View;
use tandem_mcp_core::protocol::ClientCapabilities;

/// The extension's id.
pub const ID: &str = "io.modelcontextprotocol/ui";
/// The media type of a view.
pub const MIME_TYPE: &str = "text/html;profile=mcp-app";

/// The extension. A server declares by it that it has views, and a client that it shows them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Apps;

impl Apps {
    /// Whether a client with these capabilities shows views.
    pub fn shown_by(client: &ClientCapabilities) -> bool {
        let types = || client.extensions.as_ref()?.get(ID)?.get("mimeTypes")?.as_array();
        types().is_some_and(|types| types.iter().any(|shown| shown == MIME_TYPE))
    }
}

#[cfg(feature = "client")]
impl tandem_mcp_client::Extension for Apps {
    fn id(&self) -> &str {
        ID
    }

    fn settings(&self) -> tandem_mcp_core::JsonObject {
        [("mimeTypes".to_owned(), [MIME_TYPE].into())].into_iter().collect()
    }
}
