//! What a server asks of the client, on either era.

mod answer;
mod handlers;

use std::any::Any;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use tandem_mcp_core::Method;

pub(crate) use answer::Handler;
pub use answer::{Answer, AnswerError};
pub(crate) use handlers::Handlers;

use crate::request::Request;

/// A server's request, which this dereferences to, and the call that it belongs to.
///
/// If the server or the caller gives up, an async handler's future is dropped.
#[derive(Debug)]
pub struct Question<T> {
    request: T,
    call: Option<CallInfo>,
}

impl<T> Question<T> {
    /// The call that the server asks for, if the wire tells.
    ///
    /// See [`Client::links_questions`](crate::Client::links_questions).
    pub fn call(&self) -> Option<&CallInfo> {
        self.call.as_ref()
    }

    /// The server's request.
    pub fn into_request(self) -> T {
        self.request
    }
}

impl<T> Deref for Question<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.request
    }
}

/// One of this client's calls.
#[derive(Clone)]
pub struct CallInfo {
    method: Method,
    name: Option<String>,
    context: Option<Arc<dyn Any + Send + Sync>>,
}

impl CallInfo {
    pub(crate) fn of(request: &Request) -> Self {
        Self {
            method: request.method.clone(),
            name: request.target.clone(),
            context: request.options.context.clone(),
        }
    }

    /// What was asked for.
    pub fn method(&self) -> &Method {
        &self.method
    }

    /// The name of the tool or prompt, or the resource's URI.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// The value given to [`Call::context`](crate::Call::context), if it is a `T`.
    pub fn context<T: Any>(&self) -> Option<&T> {
        self.context.as_ref()?.downcast_ref()
    }
}

impl fmt::Debug for CallInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut call = f.debug_struct("CallInfo");
        call.field("method", &self.method).field("name", &self.name).finish_non_exhaustive()
    }
}
