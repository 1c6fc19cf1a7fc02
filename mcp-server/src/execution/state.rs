//! The state that a handler's contexts share with whoever polls the handler.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tandem_mcp_core::protocol::{ClientCapabilities, LogLevel, LogMessage, Progress};
use tandem_mcp_core::rpc::Message;
use tandem_mcp_transport::Latch;

use super::detach::Detachment;
use super::holdings::{Holdings, Part};
use super::input::replayed_call::ReplayScope;
use super::input::{InputMode, PendingQuestions};
use super::nested::Nesting;
use super::output::{Backpressure, Outgoing, Output};
use crate::dispatch::capabilities;
use crate::dispatch::request::ServerRequest;

/// Everything about a call that changes while its handler runs.
///
/// Each call has one, so creating it allocates nothing. That of a [nested](super::nested) call
/// passes questions and output on to the outermost call's.
///
/// # Locks
///
/// `output` is held while a message is pushed to an outbox, progress is reported to a detachment
/// or the backlog is charged, each of which takes a lock of its own. The locks of `questions` and
/// of the replay journal are never held together with another.
/// A nested call's `progress` is locked inside `output`.
pub(crate) struct ExecutionState {
    /// The request that starts the handler.
    first_request: ServerRequest,
    input_mode: InputMode,
    questions: PendingQuestions,
    output: Mutex<Output>,
    /// Set when nobody waits for the handler any more, which includes after it has finished.
    cancellation: Latch,
    detachment: OnceLock<Box<Detachment>>,
    holdings: OnceLock<Arc<Holdings>>,
    nesting: Option<Box<Nesting>>,
}

impl ExecutionState {
    pub(crate) fn new(first_request: ServerRequest) -> Self {
        Self {
            input_mode: InputMode::choose(&first_request),
            first_request,
            questions: PendingQuestions::default(),
            output: Mutex::default(),
            cancellation: Latch::default(),
            detachment: OnceLock::new(),
            holdings: OnceLock::new(),
            nesting: None,
        }
    }

    /// Creates the state of a call that a handler makes.
    pub(crate) fn nested(request: ServerRequest, nesting: Nesting) -> Self {
        Self { nesting: Some(Box::new(nesting)), ..Self::new(request) }
    }

    pub(crate) fn nesting(&self) -> Option<&Nesting> {
        self.nesting.as_deref()
    }

    /// Returns the state of the call whose handler has made this one.
    pub(super) fn parent(&self) -> Option<&Self> {
        Some(self.nesting()?.parent.execution_state())
    }

    /// Returns the state of the call that the client has made.
    fn outermost(&self) -> &Self {
        self.parent().map_or(self, Self::outermost)
    }

    pub(super) fn replay_scope(&self) -> Option<&ReplayScope> {
        self.nesting()?.replay_scope.as_ref()
    }

    /// Returns whether this is a nested call whose round has ended, so that the next run starts it
    /// again. It must not run on then, for the same reason as the outermost handler.
    pub(super) fn will_be_replayed(&self) -> bool {
        self.replay_scope().is_some() && self.questions().has_round_ended()
    }

    /// Returns how long the handler has waited for its client, including a wait that is under way.
    pub(crate) fn time_waited(&self) -> Duration {
        let before = self.nesting().map_or(Duration::ZERO, |nesting| nesting.waited_before);
        self.questions().time_waited().saturating_sub(before)
    }

    /// Returns the request that starts the handler.
    pub(crate) fn first_request(&self) -> &ServerRequest {
        &self.first_request
    }

    /// Calls `read` with the latest retry that has resumed the handler, or else the first request.
    pub(crate) fn with_current_request<T>(&self, read: impl FnOnce(&ServerRequest) -> T) -> T {
        if let Some(parent) = self.parent() {
            return parent.with_current_request(read);
        }
        if !self.first_request.has_rounds() {
            return read(&self.first_request);
        }
        read(self.output.lock().retry().unwrap_or(&self.first_request))
    }

    /// Returns the capabilities that the client declares at present.
    pub(crate) fn client_capabilities(&self) -> ClientCapabilities {
        let declared = self.with_current_request(ServerRequest::client_capabilities);
        declared.map(|json| capabilities::decode(&json)).unwrap_or_default()
    }

    /// Returns how the handler's questions reach the client.
    pub(super) fn input_mode(&self) -> &InputMode {
        static TASK: InputMode = InputMode::Task;
        if self.is_detached() { &TASK } else { &self.outermost().input_mode }
    }

    pub(crate) fn questions(&self) -> &PendingQuestions {
        &self.outermost().questions
    }

    /// Returns the cell that [`Call::holdings`](crate::Call::holdings) fills at its first use.
    pub(crate) fn holdings(&self) -> &OnceLock<Arc<Holdings>> {
        &self.holdings
    }

    /// Frees what the call holds of the server's limits, because its handler has ended.
    pub(super) fn release_holdings(&self) {
        if let Some(holdings) = self.holdings.get() {
            holdings.release();
        }
    }

    /// Returns the bytes that the latest retry takes, if one has resumed the handler.
    pub(super) fn retry_footprint(&self) -> usize {
        self.output.lock().retry().map_or(0, |retry| retry.peer().footprint(retry.message()))
    }

    /// Returns the latch that is set when nobody waits for the handler any more.
    pub(crate) fn cancellation(&self) -> &Latch {
        &self.cancellation
    }

    /// Returns whether the call has been cancelled. This is true as soon as the client cancels the
    /// current request, even before the execution has noticed it.
    pub(crate) fn is_cancelled(&self) -> bool {
        if self.cancellation.is_set() {
            return true;
        }
        if let Some(parent) = self.parent() {
            return parent.is_cancelled();
        }
        !self.is_detached() && self.with_current_request(|request| request.outbox().is_cancelled())
    }

    /// Separates the handler from its request, and returns whether that was possible.
    pub(crate) fn detach(&self, detachment: Detachment) -> bool {
        let detached = self.first_request.has_rounds()
            && self.nesting.is_none()
            && !self.is_cancelled()
            && self.detachment.set(Box::new(detachment)).is_ok();
        self.questions.wake_driver();
        detached
    }

    pub(crate) fn is_detached(&self) -> bool {
        self.detachment().is_some()
    }

    pub(super) fn detachment(&self) -> Option<&Detachment> {
        self.outermost().detachment.get().map(Box::as_ref)
    }

    /// Holds back the handler's output until [`resume`](Self::resume).
    pub(super) fn suspend(&self) {
        self.output.lock().end_round();
    }

    /// Makes `retry` the current request, sends it the output that was held back, and gives the
    /// handler the answers that it carries.
    pub(super) fn resume(&self, retry: &ServerRequest) {
        self.output.lock().start_round(retry.clone());
        self.charge_backlog(0);
        if let Some(answers) = retry.input_responses() {
            self.questions.answer_shown(&answers);
        }
    }

    /// Reports progress, unless it is not past the last report.
    pub(crate) async fn send_progress(&self, mut progress: Progress) {
        let backpressure = {
            let mut output = self.outermost().output.lock();
            let mut nested = self.nesting().map(|nesting| nesting.progress.lock());
            if !output.add_progress(&mut progress, nested.as_deref_mut()) {
                return;
            }
            let amount = progress.progress;
            if !output.is_new_progress(amount) {
                return;
            }
            let backpressure = match self.detachment() {
                Some(detachment) => {
                    detachment.report(progress);
                    Some(Backpressure::None)
                }
                None => self.push(&mut output, Outgoing::Progress(progress)),
            };
            if backpressure.is_some() {
                output.record_progress(amount);
            }
            backpressure
        };
        self.wait_out(backpressure).await;
    }

    /// Logs to `tracing`, and to the client if it wants the line's level.
    pub(crate) async fn send_log(&self, line: LogMessage) {
        mirror_to_tracing(&line);
        self.notify(Outgoing::Log(line)).await;
    }

    /// Sends an encoded notification, and returns whether the client can receive it.
    pub(crate) async fn send(&self, message: Message) -> bool {
        self.notify(Outgoing::Encoded(message)).await
    }

    async fn notify(&self, notification: Outgoing) -> bool {
        let backpressure = if self.is_detached() {
            None
        } else {
            self.push(&mut self.outermost().output.lock(), notification)
        };
        let was_sent = backpressure.is_some();
        self.wait_out(backpressure).await;
        was_sent
    }

    fn push(&self, output: &mut Output, notification: Outgoing) -> Option<Backpressure> {
        // A nested call can be cancelled while the client still reads the outermost one's stream.
        if self.nesting.is_some() && self.cancellation.is_set() {
            return None;
        }
        let outermost = self.outermost();
        let backpressure = output.send(&outermost.first_request, notification, &self.cancellation);
        if let Some(size) = output.backlog_size() {
            outermost.charge_backlog(size);
        }
        backpressure
    }

    /// Only a handler that has been parked has a backlog, and it has holdings too.
    fn charge_backlog(&self, size: usize) {
        if let Some(holdings) = self.holdings.get() {
            holdings.set_size(Part::Backlog, size);
        }
    }

    /// Waits until the client has caught up.
    async fn wait_out(&self, backpressure: Option<Backpressure>) {
        match backpressure {
            None | Some(Backpressure::None) => {}
            Some(Backpressure::SlowReader(outbox)) => outbox.room().await,
            Some(Backpressure::FullBacklog(delivered)) => tokio::select! {
                () = delivered.wait() => {}
                () = self.cancellation.wait() => {}
            },
        }
        // A handler that does nothing but send must still let other tasks run.
        tokio::task::coop::consume_budget().await;
    }
}

fn mirror_to_tracing(line: &LogMessage) {
    match line.level {
        LogLevel::Debug => tracing::debug!(target: "tandem_mcp::log", "{line}"),
        LogLevel::Info | LogLevel::Notice => tracing::info!(target: "tandem_mcp::log", "{line}"),
        LogLevel::Warning => tracing::warn!(target: "tandem_mcp::log", "{line}"),
        _ => tracing::error!(target: "tandem_mcp::log", "{line}"),
    }
}
