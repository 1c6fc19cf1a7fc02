//! One request, from its caller to its upstream and back.

use std::sync::Arc;

use tandem_mcp::host::HostCall;
use tandem_mcp::prelude::*;
use tandem_mcp::protocol::{CompleteRequest, CompleteResult, GetPromptResult, ReadResourceResult};
use tandem_mcp::{Call, Error, ErrorKind, Extract, Relay, async_trait};

use super::abilities::Abilities;
use super::upstreams::Upstreams;
use crate::terminal;

/// The way to one server.
pub(super) struct Forward {
    pub(super) upstreams: Arc<Upstreams>,
    pub(super) server: Arc<str>,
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
        self.pass_on(&call, |host, uri| host.read_resource_from(&*self.server, uri)).await
    }

    async fn complete(&self, call: Call) -> HandlerResult<CompleteResult> {
        let request = CompleteRequest::extract(&call)?;
        self.pass_on(&call, |host, _| host.complete(request)).await.map(CompleteResult::new)
    }
}

impl Forward {
    async fn pass_on<T: Send + 'static>(
        &self,
        call: &Call,
        request: impl FnOnce(&Host, &str) -> HostCall<T>,
    ) -> HandlerResult<T> {
        let ctx = AsyncContext::new(call.clone());
        let passing = async {
            let (meta, abilities) = (call.params().raw("_meta"), Abilities::of(call));
            let upstream = self.upstreams.for_call(call, &self.server, abilities).await?;
            let seat = upstream.desk.seat(self.server.clone(), call.clone());
            let context = seat.call.clone();
            let request =
                request(&upstream.host, &call.target().unwrap_or_default()).with(move |to| {
                    let to = to.context(context).capabilities(abilities.to_capabilities());
                    to.relay_meta(meta.unwrap_or_default())
                });
            let mut events = request.stream();
            let outcome = loop {
                match seat.call.next(&upstream.host, &mut events).await {
                    Ok(CallEvent::Progress(progress)) => ctx.progress(progress).await,
                    Ok(CallEvent::Log(line)) => ctx.send_log(line).await,
                    Ok(CallEvent::Done(result)) => break Ok(result),
                    Err(error) => break Err(error),
                }
            };
            // Not `rpc()`, which also gives the error of a caller who could not be asked.
            let is_answered = outcome.as_ref().err().is_none_or(|it| it.kind() == ErrorKind::Peer);
            let lines = seat.call.end(is_answered);
            drop(seat);
            for line in lines {
                ctx.send_log(line).await;
            }
            outcome
        };
        tokio::select! {
            biased;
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
pub(super) fn for_caller(error: &Error) -> String {
    terminal::note(format_args!("tandem: {error}"));
    error.summary()
}
