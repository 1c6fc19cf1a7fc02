//! What a handler can tell and ask its caller.

mod async_context;
mod elicit;
mod exchange;
mod sample;
mod sync_context;
mod track;

pub use async_context::{Answer, AsyncContext};
pub use elicit::{Elicited, UrlVisit};
pub use exchange::{Exchange, SyncExchange};
pub use sample::Sample;
pub use sync_context::SyncContext;

/// The methods that never wait, and so are the same on both contexts.
macro_rules! shared_methods {
    () => {
        /// Whether the user can be shown a form. Use it to skip optional questions only: ask for
        /// consent unguarded, so that it fails where nobody can be asked.
        pub fn elicit_enabled(&self) -> bool {
            self.call().can_ask(Ability::Form).is_ok()
        }

        /// Whether the user can be sent to a URL.
        pub fn elicit_url_enabled(&self) -> bool {
            self.call().can_ask(Ability::Url).is_ok()
        }

        /// Whether the client's model can be asked.
        pub fn sample_enabled(&self) -> bool {
            self.call().can_ask(Ability::Sampling).is_ok()
        }

        /// Whether the client's model can be asked with tools.
        pub fn sample_tools_enabled(&self) -> bool {
            self.call().can_ask(Ability::SamplingWithTools).is_ok()
        }

        /// Whether the client's roots can be listed.
        pub fn roots_enabled(&self) -> bool {
            self.call().can_ask(Ability::Roots).is_ok()
        }

        /// Whether the caller no longer waits.
        pub fn is_cancelled(&self) -> bool {
            self.call().is_cancelled()
        }

        /// A page that the user must visit before the call can succeed: see [`UrlVisit::required`].
        pub fn url_visit(&self, message: impl Into<String>, url: impl Into<String>) -> UrlVisit {
            UrlVisit::new(self.call(), message.into(), url.into())
        }

        /// The id of the request, or of the retry that resumed the handler.
        pub fn request_id(&self) -> RequestId {
            self.call().request_id()
        }

        /// The id of the caller's HTTP session.
        pub fn session_id(&self) -> Option<String> {
            self.call().caller().session_id()
        }

        /// The revision that the caller speaks.
        pub fn protocol_version(&self) -> Revision {
            self.call().protocol_version()
        }

        /// Who the client says it is. A stateless server knows this only on 2026-07-28.
        pub fn client_info(&self) -> Option<Implementation> {
            self.call().client_info()
        }

        /// What the client declared. The `*_enabled()` checks tell whether it can be asked.
        pub fn client_capabilities(&self) -> ClientCapabilities {
            self.call().client_capabilities()
        }

        /// The request's `_meta`.
        pub fn meta(&self) -> Meta {
            self.call().meta()
        }

        /// What the transport knows of the request.
        pub fn transport(&self) -> &TransportContext {
            self.call().transport()
        }

        /// The server that the request came to, to announce updates or change its handlers.
        pub fn server(&self) -> &Server {
            self.call().server()
        }
    };
}
use shared_methods;

/// The names that [`shared_methods`] uses.
mod names {
    pub(super) use tandem_mcp_core::protocol::{Ability, ClientCapabilities, Implementation};
    pub(super) use tandem_mcp_core::{RequestId, Revision};
    pub(super) use tandem_mcp_transport::TransportContext;

    pub(super) use super::UrlVisit;
    pub(super) use crate::{Meta, Server};
}
