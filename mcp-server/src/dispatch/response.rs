//! Encoding the outcome of a call for the caller's revision.

use std::borrow::Cow;

use tandem_mcp_core::protocol::CacheHint;
use tandem_mcp_core::rpc::Message;
use tandem_mcp_core::{Adapt, RawJson, Reply, ResultMetadata, RpcError};

use super::methods;
use crate::{Call, Outcome};

/// Returns the encoded response to `call`, or else the error to answer with.
pub(super) fn encode(call: &Call, outcome: Outcome) -> Result<Message, RpcError> {
    let reply = adapt_error(call, outcome)?;
    let response = with_metadata(call, |metadata| reply.encode(&call.request().id, metadata));
    check_size(call, response.len())?;
    Ok(response)
}

/// Does the same as [`encode`], but returns only the response's `result`.
pub(crate) fn encode_result(call: &Call, outcome: Outcome) -> Result<RawJson, RpcError> {
    let reply = adapt_error(call, outcome)?;
    let result = with_metadata(call, |metadata| reply.to_json(metadata));
    // The limit is on whole responses, so the result is measured as if it were in one.
    let envelope = Message::result(&call.request().id, |_| {}).len() - "{}".len();
    check_size(call, envelope + result.get().len())?;
    Ok(result)
}

/// Returns how many bytes `reply` takes as a result for `call`.
pub(crate) fn encoded_size(call: &Call, reply: Reply) -> usize {
    with_metadata(call, |metadata| reply.to_json(metadata)).get().len()
}

fn adapt_error(call: &Call, outcome: Outcome) -> Result<Reply, RpcError> {
    outcome.map_err(|mut error| {
        error.adapt(call.protocol_version());
        error
    })
}

fn with_metadata<T>(call: &Call, encode: impl FnOnce(ResultMetadata<'_>) -> T) -> T {
    let cache =
        if call.method().is_cacheable() { methods::cache_hint(call) } else { CacheHint::default() };
    let revision = call.protocol_version();
    // Only 2026-07-28 names the server in each result, and a gateway has to encode that name.
    let server_info =
        if revision.has_handshake() { Cow::default() } else { call.server().encoded_info() };
    encode(ResultMetadata {
        revision,
        method: call.method(),
        server_info: &server_info,
        cache: &cache,
    })
}

fn check_size(call: &Call, size: usize) -> Result<(), RpcError> {
    let limit = call.server().settings().limits.message_size;
    if size > limit {
        return Err(RpcError::internal(format!(
            "The result takes {size} bytes, more than the server's message_size of {limit}"
        )));
    }
    Ok(())
}
