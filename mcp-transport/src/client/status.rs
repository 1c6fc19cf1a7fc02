//! The causes of a client's errors that a program may act on.

use std::error::Error as StdError;
use std::fmt;

use http::StatusCode;
use tandem_mcp_core::Printable;

use crate::Error;

/// An HTTP reply that is no answer to the request.
#[derive(Debug)]
#[non_exhaustive]
pub struct Refusal {
    /// Its status.
    pub status: StatusCode,
    /// The start of its body.
    pub excerpt: String,
}

/// The server no longer knows the session, so the request has not run.
#[derive(Debug)]
pub struct SessionExpired;

impl Error {
    /// The status of an HTTP reply that was no answer to the request.
    pub fn http_status(&self) -> Option<StatusCode> {
        self.source()?.downcast_ref::<Refusal>().map(|refusal| refusal.status)
    }

    /// Whether the server refused the request because it no longer knows the session.
    pub fn is_session_expired(&self) -> bool {
        self.source().is_some_and(<dyn StdError>::is::<SessionExpired>)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HTTP {}", self.status)?;
        if self.excerpt.is_empty() {
            return Ok(());
        }
        write!(f, ": {}", Printable::line(&self.excerpt))
    }
}

impl fmt::Display for SessionExpired {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("it no longer knows the session")
    }
}

impl StdError for Refusal {}
impl StdError for SessionExpired {}
