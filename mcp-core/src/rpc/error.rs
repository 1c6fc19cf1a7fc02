use std::collections::HashMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use crate::json::lenient;
use crate::protocol::{ClientCapabilities, ElicitRequest};
use crate::{RawJson, Revision};

/// An error as it travels between peers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RpcError {
    /// One of the constants of this type, or a code of the application's.
    #[serde(deserialize_with = "lenient::integer")]
    pub code: i64,
    /// What went wrong.
    #[serde(default, deserialize_with = "lenient::null_as_default")]
    pub message: String,
    /// Details for programs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<RawJson>,
}

impl RpcError {
    /// The message is not JSON.
    pub const PARSE_ERROR: i64 = -32700;
    /// The message is not a request.
    pub const INVALID_REQUEST: i64 = -32600;
    /// The peer has no such method.
    pub const METHOD_NOT_FOUND: i64 = -32601;
    /// The parameters are wrong, or name something that does not exist.
    pub const INVALID_PARAMS: i64 = -32602;
    /// The peer failed.
    pub const INTERNAL_ERROR: i64 = -32603;
    /// There is no such resource. 2026-07-28 uses [`Self::INVALID_PARAMS`] instead.
    pub const RESOURCE_NOT_FOUND: i64 = -32002;
    /// An HTTP header is missing, or differs from the body.
    pub const HEADER_MISMATCH: i64 = -32020;
    /// The request needs a capability that the client did not declare.
    pub const MISSING_CAPABILITY: i64 = -32021;
    /// The server does not speak the requested revision.
    pub const UNSUPPORTED_REVISION: i64 = -32022;
    /// The user must visit a URL before the request can succeed (2025-11-25 only).
    pub const URL_ELICITATION_REQUIRED: i64 = -32042;
    /// A limit refused the request before it ran, so it may be sent again later.
    ///
    /// This code is Tandem's own, outside the range that JSON-RPC reserves.
    pub const OVERLOADED: i64 = -31001;
    /// The server stopped waiting for the handler. This code is Tandem's own.
    pub const TIMED_OUT: i64 = -31002;
    /// The store that the server's instances share is down, so the request may be sent again
    /// later. This code is Tandem's own.
    pub const UNAVAILABLE: i64 = -31003;
    /// The caller's token lacks a scope. This code is Tandem's own.
    pub const INSUFFICIENT_SCOPE: i64 = -31004;

    /// An error with any code.
    pub fn new(code: i64, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), data: None }
    }

    /// Adds details for programs.
    pub fn data(mut self, data: impl Into<RawJson>) -> Self {
        self.data = Some(data.into());
        self
    }

    /// The message is not an acceptable request.
    pub fn invalid_request(message: impl Into<String>) -> Self {
        Self::new(Self::INVALID_REQUEST, message)
    }

    /// There is no such method.
    pub fn method_not_found(method: impl fmt::Display) -> Self {
        Self::new(Self::METHOD_NOT_FOUND, format!("Method not found: {method}"))
    }

    /// The parameters are wrong.
    pub fn invalid_params(message: impl fmt::Display) -> Self {
        Self::new(Self::INVALID_PARAMS, message.to_string())
    }

    /// This side failed.
    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(Self::INTERNAL_ERROR, message)
    }

    /// A limit refused the request before it ran.
    pub fn overloaded(message: impl Into<String>) -> Self {
        Self::new(Self::OVERLOADED, message)
    }

    /// The store that the server's instances share is down.
    pub fn unavailable() -> Self {
        Self::new(Self::UNAVAILABLE, "The server cannot reach its shared store. Try again shortly")
    }

    /// The request needs all of `scopes`. Over HTTP the client is challenged to get them, and may
    /// then send the request again, so a handler returns this before it changes anything.
    pub fn insufficient_scope(scopes: &[impl AsRef<str>]) -> Self {
        let scopes: Vec<_> = scopes.iter().map(AsRef::as_ref).collect();
        let message = format!("This needs a login with the scope {}", scopes.join(" "));
        Self::new(Self::INSUFFICIENT_SCOPE, message).data(json!({ "requiredScopes": scopes }))
    }

    /// The scopes that an [`insufficient_scope`](Self::insufficient_scope) error asks for.
    pub fn required_scopes(&self) -> Option<Vec<String>> {
        self.detail("requiredScopes").filter(|_| self.code == Self::INSUFFICIENT_SCOPE)
    }

    /// There is no resource at `uri`. The encoder picks the code for the peer's revision.
    pub fn resource_not_found(uri: &str) -> Self {
        Self::new(Self::RESOURCE_NOT_FOUND, format!("Resource not found: {uri}"))
            .data(json!({ "uri": uri }))
    }

    /// An HTTP header is missing, or differs from the body.
    pub fn header_mismatch(header: &str, problem: impl fmt::Display) -> Self {
        Self::new(Self::HEADER_MISMATCH, format!("The {header} header {problem}"))
    }

    /// The request needs capabilities that the client did not declare.
    pub fn missing_capability(message: impl Into<String>, required: &ClientCapabilities) -> Self {
        Self::new(Self::MISSING_CAPABILITY, message)
            .data(json!({ "requiredCapabilities": required }))
    }

    /// The server does not speak `requested`.
    pub fn unsupported_revision(requested: &str, supported: &[Revision]) -> Self {
        let supported: Vec<_> = supported.iter().map(|revision| revision.as_str()).collect();
        let message = format!(
            "Unsupported protocol version {requested}; this server speaks {}",
            supported.join(", ")
        );
        Self::new(Self::UNSUPPORTED_REVISION, message)
            .data(json!({ "supported": supported, "requested": requested }))
    }

    /// The user must complete these URL elicitations first (2025-11-25 only).
    pub fn url_elicitation_required(elicitations: &[ElicitRequest]) -> Self {
        Self::new(Self::URL_ELICITATION_REQUIRED, "The user must visit a URL first")
            .data(json!({ "elicitations": elicitations }))
    }

    /// One member of `data`, if it has the shape of `T`.
    pub fn detail<'a, T: Deserialize<'a>>(&'a self, key: &str) -> Option<T> {
        let members: HashMap<String, &RawValue> = self.data.as_ref()?.decode().ok()?;
        T::deserialize(*members.get(key)?).ok()
    }
}

impl fmt::Display for RpcError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (code {})", self.message, self.code)
    }
}

impl std::error::Error for RpcError {}
