//! Whom a server's questions and log lines go to.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tandem_mcp::client::AnswerError;
use tandem_mcp::protocol::LogMessage;
use tandem_mcp::{AskError, Call, ClientSession, Exchange, Method, Question, RpcError};
use tokio::sync::{mpsc, oneshot};

use crate::terminal;

/// How long a server may take to notice that a call was given up.
const AFTERMATH: Duration = Duration::from_secs(10);
const MOST_WAITING_LINES: usize = 4096;

/// The calls in flight through one host.
pub(super) struct Desk {
    /// Whether all of them are one caller's.
    is_private: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    calls: Vec<Arc<InFlight>>,
    /// The one caller's, which takes log lines between calls.
    session: Option<ClientSession>,
    /// When a call to each server was last given up.
    given_up: HashMap<String, Instant>,
}

pub(super) struct InFlight {
    server: String,
    call: Call,
    logs: mpsc::Sender<LogMessage>,
    turns: mpsc::Sender<oneshot::Sender<()>>,
    is_answered: AtomicBool,
}

/// A call's place at the desk, for as long as it runs.
pub(super) struct Seat<'a> {
    desk: &'a Desk,
    pub(super) call: Arc<InFlight>,
    pub(super) logs: mpsc::Receiver<LogMessage>,
    /// Questions that wait until all that came before them has been passed on.
    pub(super) turns: mpsc::Receiver<oneshot::Sender<()>>,
}

impl Desk {
    pub(super) fn new(is_private: bool) -> Arc<Self> {
        Arc::new(Self { is_private, state: Mutex::default() })
    }

    pub(super) fn seat(&self, server: &str, call: Call) -> Seat<'_> {
        let (sender, logs) = mpsc::channel(MOST_WAITING_LINES);
        let (turn_sender, turns) = mpsc::channel(1);
        let mut state = self.state.lock();
        state.session = call.session().filter(|_| self.is_private);
        let (server, is_answered) = (server.to_owned(), AtomicBool::new(false));
        let call =
            Arc::new(InFlight { server, call, logs: sender, turns: turn_sender, is_answered });
        state.calls.push(call.clone());
        Seat { desk: self, call, logs, turns }
    }

    /// Puts a question to the caller whose call it is linked to, or else to the one caller.
    pub(super) async fn ask<Q: Serialize + Sync, A: DeserializeOwned + Send + 'static>(
        self: Arc<Self>,
        server: Arc<str>,
        method: Method,
        question: Question<Q>,
    ) -> Result<A, AnswerError> {
        let refusal = |error: AskError| RpcError::internal(error.to_string()).into();
        if let Some(call) = question.call().and_then(|call| call.context::<Arc<InFlight>>()) {
            return call.ask(&method, &*question).await.map_err(refusal);
        }
        while let Some(newest) = self.newest(&server) {
            match newest.ask(&method, &*question).await {
                // It was asked within a call that has ended since, so it belongs to another.
                Err(_) if newest.is_answered.load(Ordering::SeqCst) => {}
                answer => return answer.map_err(refusal),
            }
        }
        Err(RpcError::internal("Nobody can be asked outside a call").into())
    }

    /// Takes a line that the wire links to no call. Where it could be another caller's, it goes to
    /// stderr.
    pub(super) fn log(&self, server: &str, line: LogMessage) {
        let state = self.state.lock();
        let mut calls = state.calls.iter().rev().filter(|call| call.server == server);
        let is_quiet = state.given_up.get(server).is_none_or(|when| when.elapsed() > AFTERMATH);
        let is_sent = match (calls.next(), calls.next()) {
            (Some(call), other) if self.is_private || other.is_none() && is_quiet => {
                call.logs.try_send(line.clone()).is_ok()
            }
            _ => state.session.as_ref().is_some_and(|session| session.log(&line)),
        };
        drop(state);
        if !is_sent {
            terminal::log(server, &line);
        }
    }

    fn newest(&self, server: &str) -> Option<Arc<InFlight>> {
        let state = self.state.lock();
        state.calls.iter().rfind(|call| self.is_private && call.server == server).cloned()
    }
}

impl InFlight {
    /// On 2026-07-28 a question ends the caller's request, so whatever it overtook would be lost.
    async fn ask<A: DeserializeOwned + Send + 'static>(
        &self,
        method: &Method,
        question: &(impl Serialize + Sync),
    ) -> Result<A, AskError> {
        let (grant, turn) = oneshot::channel();
        _ = self.turns.send(grant).await;
        _ = turn.await;
        Exchange::new(self.call.clone()).request(method.as_str(), question).await
    }
}

impl Seat<'_> {
    /// The log lines that are still to be sent. `is_answered` is whether the server has replied.
    pub(super) fn leave(mut self, is_answered: bool) -> Vec<LogMessage> {
        self.call.is_answered.store(is_answered, Ordering::SeqCst);
        self.logs.close();
        std::iter::from_fn(|| self.logs.try_recv().ok()).collect()
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let mut state = self.desk.state.lock();
        state.calls.retain(|call| !Arc::ptr_eq(call, &self.call));
        if !self.call.is_answered.load(Ordering::SeqCst) {
            state.given_up.insert(self.call.server.clone(), Instant::now());
        }
    }
}
