use std::borrow::Cow;

use bytes::Bytes;
use bytestring::ByteString;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::{BadFrame, Method, RequestId, RpcError};
use crate::Revision;
use crate::json::{Members, RawObject, nests_deeper_than, without_byte_order_mark};
use crate::protocol::meta_key;

/// One incoming message. Its payload stays text until its type is known.
#[derive(Debug)]
pub enum Frame {
    /// It wants an answer.
    Request(Request),
    /// It wants none.
    Notification(Notification),
    /// It is an answer.
    Response(Response),
    /// Several messages, none of them a batch.
    Batch(Vec<Result<Frame, BadFrame>>),
}

/// An incoming request.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Request {
    /// The id to answer under.
    pub id: RequestId,
    /// What it asks for.
    pub method: Method,
    /// Its parameters; empty when it has none.
    pub params: RawObject,
    /// The parameters' `_meta`; empty when they have none.
    pub meta: RawObject,
    /// The bytes that it took on the wire.
    pub size: usize,
}

/// An incoming notification.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Notification {
    /// What it tells.
    pub method: Method,
    /// Its parameters; empty when it has none.
    pub params: RawObject,
}

/// An incoming response.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Response {
    /// The request that it answers. An error has none if the peer could not read it.
    pub id: Option<RequestId>,
    /// The result, or the error.
    pub outcome: Result<RawObject, RpcError>,
}

impl Frame {
    /// Checks one message and finds its parts, without copying it.
    ///
    /// ```
    /// use tandem_mcp_core::rpc::{Frame, Method};
    ///
    /// let line = r#"{"jsonrpc":"2.0","id":7,"method":"ping"}"#;
    /// let Ok(Frame::Request(request)) = Frame::decode(line.into(), 128) else { panic!() };
    /// assert_eq!((request.id, request.method), (7.into(), Method::Ping));
    /// ```
    pub fn decode(bytes: Bytes, max_depth: usize) -> Result<Self, BadFrame> {
        let json = without_byte_order_mark(&bytes).trim_ascii();
        if nests_deeper_than(json, max_depth) {
            let problem = format!("The message nests deeper than the json_depth of {max_depth}");
            return Err(BadFrame::new(json, RpcError::invalid_request(problem)));
        }
        let text = ByteString::try_from(bytes.slice_ref(json))
            .map_err(|error| BadFrame::not_json(json, &error))?;
        if text.starts_with('[') { Self::batch(&text) } else { Self::single(&text) }
    }

    fn batch(text: &ByteString) -> Result<Self, BadFrame> {
        const MAX_BATCH: usize = 1024;
        let parts: Vec<&RawValue> =
            serde_json::from_str(text).map_err(|error| BadFrame::not_json(b"", &error))?;
        if !(1..=MAX_BATCH).contains(&parts.len()) {
            let problem = format!("A batch holds 1 to {MAX_BATCH} messages");
            return Err(BadFrame::new(b"", RpcError::invalid_request(problem)));
        }
        let decode = |part: &RawValue| Self::single(&text.slice_ref(part.get()));
        Ok(Self::Batch(parts.into_iter().map(decode).collect()))
    }

    fn single(text: &ByteString) -> Result<Self, BadFrame> {
        let envelope = match serde_json::from_str::<Envelope<'_>>(text) {
            Ok(envelope) if text.starts_with('{') => envelope,
            Ok(_) => return Err(BadFrame::undecodable(text, &"expected an object")),
            Err(error) => return Err(BadFrame::undecodable(text, &error)),
        };
        envelope.open(text).map_err(|error| BadFrame::new(text.as_bytes(), error))
    }
}

impl Request {
    /// The tool, prompt or resource that the request acts on.
    pub fn target(&self) -> Option<Cow<'_, str>> {
        self.params.text(self.method.target_key()?)
    }

    /// The revision that a self-contained request declares, or `None` if it relies on a handshake.
    ///
    /// See the [per-request fields](https://modelcontextprotocol.io/specification/2026-07-28/basic#meta).
    pub fn declared_revision(&self, supported: &[Revision]) -> Result<Option<Revision>, RpcError> {
        let Some(date) = self.meta.text(meta_key::PROTOCOL_VERSION) else {
            let must_declare = !self.method.exists_in(Revision::V2025_11_25);
            return if must_declare {
                Err(Self::lacks(meta_key::PROTOCOL_VERSION))
            } else {
                Ok(None)
            };
        };
        let revision = Revision::parse(&date)
            .filter(|revision| supported.contains(revision))
            .ok_or_else(|| RpcError::unsupported_revision(&date, supported))?;
        if revision.has_handshake() {
            return Ok(None);
        }
        match self.meta.get(meta_key::CLIENT_CAPABILITIES) {
            Some(capabilities) if capabilities.starts_with('{') => Ok(Some(revision)),
            _ => Err(Self::lacks(meta_key::CLIENT_CAPABILITIES)),
        }
    }

    /// The error for a request whose `_meta` lacks a required key.
    pub fn lacks(key: &str) -> RpcError {
        RpcError::invalid_params(format!(
            "The request's _meta lacks {key}; send it, or open with `initialize`"
        ))
    }
}

/// The outer `Option` of `id` and `result` tells absent from null.
#[derive(Deserialize)]
#[serde(expecting = "a JSON-RPC message")]
struct Envelope<'a> {
    #[serde(borrow, default)]
    jsonrpc: Cow<'a, str>,
    #[serde(borrow, default, deserialize_with = "present")]
    id: Option<Option<&'a RawValue>>,
    method: Option<Method>,
    params: Option<Members>,
    #[serde(default, deserialize_with = "present")]
    result: Option<Option<Members>>,
    error: Option<RpcError>,
}

fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

impl Envelope<'_> {
    fn open(self, text: &ByteString) -> Result<Frame, RpcError> {
        let invalid = |problem: &str| RpcError::invalid_request(problem);
        let bad_id = || invalid("An id must be a string or a number");
        let object = |members: Option<Members>| match members {
            Some(members) => {
                RawObject::within(text.clone(), members).map_err(RpcError::invalid_params)
            }
            None => Ok(RawObject::default()),
        };
        if self.jsonrpc != "2.0" {
            return Err(invalid(r#"A message must have "jsonrpc": "2.0""#));
        }
        let id = self.id.flatten().map(|id| RequestId::from_json(id.get()).ok_or_else(bad_id));
        let id = id.transpose()?;

        match (self.method, self.result, self.error) {
            (Some(method), None | Some(None), None) => {
                let params = object(self.params)?;
                let Some(id) = id else {
                    if self.id.is_some() && !method.as_str().starts_with("notifications/") {
                        return Err(bad_id());
                    }
                    return Ok(Frame::Notification(Notification { method, params }));
                };
                let meta = params.raw("_meta").map(RawObject::split).transpose();
                let meta =
                    meta.map_err(|error| RpcError::invalid_params(format!("`_meta`: {error}")))?;
                let meta = meta.unwrap_or_default();
                Ok(Frame::Request(Request { id, method, params, meta, size: text.len() }))
            }
            (None, Some(result), None) => {
                Ok(Frame::Response(Response { id, outcome: Ok(object(result)?) }))
            }
            (None, None | Some(None), Some(error)) => {
                Ok(Frame::Response(Response { id, outcome: Err(error) }))
            }
            _ => Err(invalid("A message must have exactly one of `method`, `result` and `error`")),
        }
    }
}
