//! Calling a tool, reading a resource and getting a prompt.

use std::borrow::Cow;
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use tandem_mcp_core::mirror::ParamHeader;
use tandem_mcp_core::protocol::{CallToolResult, ReadResourceResult};
use tandem_mcp_core::{RawJson, Reply, RpcError};

use super::text_param;
use crate::catalogue::{Catalogue, Listed, Located, Registered, Shelf};
use crate::middleware::through;
use crate::run::{OnCancel, run};
use crate::{Access, Call, Caller, HandlerError, HandlerResult, Item, Outcome, Server};

pub(super) async fn call_tool(call: &Call) -> Outcome {
    let tool = find(call, &text_param(call.params(), "name")?, |catalogue| &catalogue.tools)?;
    let arguments = call.params().raw("arguments").unwrap_or_default();
    check_param_headers(call, &tool.prepared.param_headers, &arguments)?;

    let on_cancel = if tool.entry.info.is_read_only() { OnCancel::Drop } else { OnCancel::Finish };
    let (wraps_output, revision) = (tool.prepared.wraps_output, call.protocol_version());
    let conclude = move |result: HandlerResult<CallToolResult>| {
        let mut result = result.or_else(HandlerError::into_tool_result)?;
        if wraps_output {
            result.wrap_output(revision);
        }
        Ok(Reply::Tool(result))
    };
    let handler = &tool.entry.handler;
    through(&tool.chain, call, |call| run(call, handler, arguments, on_cancel, conclude)).await
}

pub(super) async fn get_prompt(call: &Call) -> Outcome {
    let prompt = find(call, &text_param(call.params(), "name")?, |catalogue| &catalogue.prompts)?;
    let arguments = call.params().raw("arguments").unwrap_or_default();
    let conclude =
        |result: HandlerResult<_>| result.map(Reply::Prompt).map_err(HandlerError::into_rpc_error);
    let handler = &prompt.entry.handler;
    through(&prompt.chain, call, |call| run(call, handler, arguments, OnCancel::Drop, conclude))
        .await
}

pub(super) async fn read_resource(call: &Call) -> Outcome {
    let uri = text_param(call.params(), "uri")?;
    let resource = locate(call, &uri)?;
    let (handler, chain, variables) = match &resource {
        Located::Fixed(fixed) => (&fixed.entry.handler, &fixed.chain, RawJson::EMPTY_OBJECT),
        Located::Templated(family, variables) => {
            (&family.entry.handler, &family.chain, variables.clone())
        }
    };
    let uri = uri.into_owned();
    let conclude = move |result: HandlerResult<ReadResourceResult>| match result {
        Ok(result) if result.contents.is_empty() => Err(RpcError::resource_not_found(&uri)),
        result => result.map(Reply::Resource).map_err(HandlerError::into_rpc_error),
    };
    through(chain, call, |call| run(call, handler, variables, OnCancel::Drop, conclude)).await
}

/// The entry with this key, if the caller may use it.
pub(super) fn find<E: Listed>(
    call: &Call,
    key: &str,
    shelf: fn(&Catalogue) -> &Shelf<E>,
) -> Result<Arc<Registered<E>>, RpcError> {
    let unknown = || RpcError::invalid_params(format!("Unknown {}: {key}", E::NOUN));
    let found = shelf(&call.server().0.catalogue.read()).get(key).ok_or_else(unknown)?;
    if found.is_guarded(call.server()) {
        found.access(call.server(), &call.caller(), None).or_else(unknown)?;
    }
    Ok(found)
}

/// The resource at this URI, if the caller may read it.
pub(super) fn locate(call: &Call, uri: &str) -> Result<Located, RpcError> {
    let resource = call.server().0.catalogue.read().resource(uri);
    may_see(call.server(), &call.caller(), resource.as_ref(), uri)?;
    resource.ok_or_else(|| RpcError::resource_not_found(uri))
}

pub(crate) fn may_see(
    server: &Server,
    caller: &Caller,
    resource: Option<&Located>,
    uri: &str,
) -> Result<(), RpcError> {
    let access = match resource {
        Some(Located::Fixed(fixed)) => fixed.access(server, caller, None),
        Some(Located::Templated(family, _)) => {
            family.access(server, caller, Some(&as_guards_see(uri)))
        }
        None => Access::of(&server.0.home.guards, caller, &[Item::Resource(&as_guards_see(uri))]),
    };
    access.or_else(|| RpcError::resource_not_found(uri))
}

/// A handler gets its variables decoded, so a guard must not be fooled by an escaped spelling.
pub(super) fn as_guards_see(uri: &str) -> Cow<'_, str> {
    percent_decode_str(uri).decode_utf8_lossy()
}

fn check_param_headers(
    call: &Call,
    mirrored: &[ParamHeader],
    arguments: &RawJson,
) -> Result<(), RpcError> {
    let headers = call.transport().headers().filter(|_| !call.protocol_version().has_handshake());
    let Some(headers) = headers else { return Ok(()) };
    mirrored.iter().try_for_each(|param| param.check(headers.get_all(param.name()), arguments))
}
