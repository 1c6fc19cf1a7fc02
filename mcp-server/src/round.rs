//! Progress and logs, which go to whichever request waits for the handler now.

use std::cell::OnceCell;

use tandem_mcp_core::protocol::{LogLevel, LogMessage, Progress, ProgressToken, meta_key};
use tandem_mcp_core::rpc::{Message, Request};
use tandem_mcp_core::{RequestId, RpcError};
use tandem_mcp_transport::Outbox;

use crate::Call;

#[derive(Default)]
pub(crate) struct Round {
    /// The 2026-07-28 retry that resumed the handler.
    retry: Option<Call>,
    token: OnceCell<Option<ProgressToken>>,
    last_progress: Option<f64>,
}

impl Call {
    /// From now on `retry` gets the handler's output, and says what the client wants and can do.
    pub(crate) fn continue_in(&self, retry: Call) {
        let mut round = self.shared.round.lock();
        round.retry = Some(retry);
        round.token.take();
    }

    pub(crate) fn in_round<T>(&self, look: impl FnOnce(&Request, &Outbox) -> T) -> T {
        let round = self.shared.round.lock();
        let current = &round.retry.as_ref().unwrap_or(self).shared;
        look(&current.request, &current.outbox)
    }

    pub(crate) async fn send_progress(&self, progress: Progress) {
        let full = 'sent: {
            let Round { retry, token, last_progress } = &mut *self.shared.round.lock();
            let current = &retry.as_ref().unwrap_or(self).shared;
            if !progress.progress.is_finite() || *last_progress >= Some(progress.progress) {
                return;
            }
            if let Some(detachment) = self.shared.detachment.get() {
                *last_progress = Some(progress.progress);
                detachment.report(progress);
                break 'sent None;
            }
            let Some(token) = token.get_or_init(|| progress_token(&current.request)) else {
                return;
            };
            *last_progress = Some(progress.progress);
            current.outbox.push(progress.to_message(token, current.revision));
            current.outbox.is_full().then(|| current.outbox.clone())
        };
        self.keep_pace(full).await;
    }

    pub(crate) async fn send_log(&self, line: LogMessage) {
        mirror_to_tracing(&line);
        let wanted =
            self.least_severity().is_some_and(|least| line.level.severity() >= Some(least));
        if wanted {
            self.send(line.to_message()).await;
        }
    }

    /// False if nobody could get the message.
    pub(crate) async fn send(&self, message: Message) -> bool {
        if self.is_detached() {
            self.keep_pace(None).await;
            return false;
        }
        let outbox = self.in_round(|_, outbox| outbox.clone());
        let sent = outbox.push(message);
        self.keep_pace(Some(outbox)).await;
        sent
    }

    /// Waits for a slow reader. A handler that only ever sends must also let other tasks run.
    async fn keep_pace(&self, outbox: Option<Outbox>) {
        if let Some(outbox) = outbox {
            outbox.room().await;
        }
        tokio::task::coop::consume_budget().await;
    }

    fn least_severity(&self) -> Option<u8> {
        if self.shared.revision.has_handshake() {
            Some(self.shared.sender.session().map_or(0, |session| session.log_severity()))
        } else {
            self.in_round(|request, _| requested_severity(request).ok().flatten())
        }
    }
}

pub(crate) fn progress_token(request: &Request) -> Option<ProgressToken> {
    RequestId::from_json(request.meta.get(meta_key::PROGRESS_TOKEN)?).map(ProgressToken)
}

/// The severity of the log level that a 2026-07-28 request asks for.
pub(crate) fn requested_severity(request: &Request) -> Result<Option<u8>, RpcError> {
    let level = request.meta.field(meta_key::LOG_LEVEL).map_err(RpcError::invalid_params)?;
    level.as_ref().map(severity).transpose()
}

pub(crate) fn severity(level: &LogLevel) -> Result<u8, RpcError> {
    level.severity().ok_or_else(|| {
        RpcError::invalid_params(format!(
            "Unknown log level `{level}`; use debug, info, notice, warning, error, critical, \
             alert or emergency"
        ))
    })
}

fn mirror_to_tracing(line: &LogMessage) {
    match line.level {
        LogLevel::Debug => tracing::debug!(target: "tandem_mcp::log", "{line}"),
        LogLevel::Info | LogLevel::Notice => tracing::info!(target: "tandem_mcp::log", "{line}"),
        LogLevel::Warning => tracing::warn!(target: "tandem_mcp::log", "{line}"),
        _ => tracing::error!(target: "tandem_mcp::log", "{line}"),
    }
}
