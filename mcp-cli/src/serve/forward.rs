//! One request, from its caller to its upstream and back.

use std::fmt::Display;
use std::sync::Arc;

use serde::Serialize;
use tandem_mcp::host::HostCall;
use tandem_mcp::prelude::*;
use tandem_mcp::protocol::{CompleteRequest, CompleteResult, GetPromptResult, ReadResourceResult};
use tandem_mcp::{Call, Error, Extract, Relay, async_trait};

use super::upstreams::{Abilities, Upstreams};
use crate::terminal;

/// The way to one server.
pub(super) struct Forward {
    pub(super) upstreams: Arc<Upstreams>,
    pub(super) server: String,
}

#[async_trait]
impl Relay for Forward {
    async fn call_tool(&self, call: Call) -> HandlerResult<CallToolResult> {
        let arguments = call.params().raw("arguments");
        self.pass_on(&call, |host, name| host.call_tool(name, arguments)).await
    }

    async fn get_prompt(&self, call: Call) -> HandlerResult<GetPromptResult> {
        let arguments = call.params().raw("arguments");
        self.pass_on(&call, |host, name| host.get_prompt(name, arguments)).await
    }

    async fn read_resource(&self, call: Call) -> HandlerResult<ReadResourceResult> {
        self.pass_on(&call, |host, uri| host.read_resource_from(&self.server, uri)).await
    }

    async fn complete(&self, call: Call) -> HandlerResult<CompleteResult> {
        let request = CompleteRequest::extract(&call)?;
        self.pass_on(&call, |host, _| host.complete(request)).await.map(CompleteResult::new)
    }
}

impl Forward {
    async fn pass_on<T: Serialize + Send + 'static>(
        &self,
        call: &Call,
        request: impl FnOnce(&Host, &str) -> HostCall<T>,
    ) -> HandlerResult<T> {
        let ctx = AsyncContext::new(call.clone());
        let passing = async {
            let upstream = self.upstreams.for_call(call, &self.server).await?;
            let mut seat = upstream.desk.seat(&self.server, call.clone());
            let (caller, meta, abilities) = (seat.call.clone(), call.meta(), Abilities::of(call));
            let request =
                request(&upstream.host, &call.target().unwrap_or_default()).with(move |to| {
                    let to = to.context(caller).capabilities(abilities.to_capabilities());
                    meta.to_object().into_iter().fold(to, |to, (key, value)| to.meta(key, value))
                });
            let (mut events, mut waiting) = (request.stream(), Vec::new());
            let outcome = loop {
                tokio::select! {
                    biased;
                    Some(line) = seat.logs.recv() => ctx.send_log(line).await,
                    Some(event) = events.next() => match event {
                        Ok(CallEvent::Progress(progress)) => ctx.progress(progress).await,
                        Ok(CallEvent::Log(line)) => ctx.send_log(line).await,
                        Ok(CallEvent::Done(result)) => break Ok(result),
                        Err(error) => break Err(error),
                    },
                    Some(turn) = seat.turns.recv() => {
                        upstream.host.flush_logs(&self.server).await;
                        waiting.push(turn);
                    }
                    // Nothing above is left to pass on.
                    () = std::future::ready(()), if !waiting.is_empty() && seat.logs.is_empty() => {
                        waiting.drain(..).for_each(|turn| _ = turn.send(()));
                    }
                }
            };
            for line in seat.leave(outcome.as_ref().err().is_none_or(|error| error.rpc().is_some()))
            {
                ctx.send_log(line).await;
            }
            outcome
        };
        tokio::select! {
            outcome = passing => outcome.map_err(|error| failure(&error)),
            // Dropping the request cancels it upstream.
            () = ctx.cancelled() => Err(HandlerError::message("The call was cancelled")),
        }
    }
}

fn failure(error: &Error) -> HandlerError {
    error.rpc().cloned().map_or_else(|| HandlerError::message(for_caller(error)), Into::into)
}

/// An error's first line. The rest may be a child's stderr, or text that nobody has reviewed, and
/// is only for whoever runs the gateway.
pub(super) fn for_caller(error: &impl Display) -> String {
    let text = error.to_string();
    terminal::note(format_args!("tandem: {text}"));
    text.lines().next().unwrap_or_default().to_owned()
}
