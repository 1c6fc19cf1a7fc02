//! The questions that one handler is waiting on.
//!
//! Two sides meet here. The handler adds a question and waits on a channel for its answer. The
//! *driver*, which is whoever polls the handler, is woken, shows the open questions to the client
//! and later delivers the answers. The two may run on different threads.
//!
//! A handler that stops waiting, after a timeout for example, just drops its end of the channel.
//! The driver removes such questions whenever it looks at them.

use std::collections::BTreeMap;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tandem_mcp_core::protocol::InputRequest;
use tandem_mcp_core::{RawJson, RawObject};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::error::AskError;
use crate::collect::CollectSmall;

/// One handler's open questions, and the time that it has spent waiting for answers.
#[derive(Default)]
pub(crate) struct PendingQuestions(Mutex<Locked>);

#[derive(Default)]
struct Locked {
    driver: Option<Waker>,
    /// This is allocated at the first use, because most handlers ask nothing.
    table: Option<Box<QuestionTable>>,
}

#[derive(Default)]
struct QuestionTable {
    open: BTreeMap<String, OpenQuestion>,
    /// How many questions the handler has asked.
    questions_asked: usize,
    /// How many times a question has been opened, which includes repeats after unusable answers.
    questions_opened: usize,
    /// The keys whose early answers have been used. One answer is one consent.
    used_early_answers: Vec<String>,
    wait_clock: WaitClock,
    /// How many `once` steps are running. A round cannot end before their results are recorded.
    running_steps: usize,
    /// Whether a round has ended. A replayed handler may then start no more steps, because their
    /// results would miss the sealed journal.
    round_ended: bool,
}

struct OpenQuestion {
    /// A number that is unique within the call.
    number: usize,
    request: InputRequest,
    timeout: Duration,
    /// Whether the client has been shown the question. Only then can a retry answer it.
    shown: bool,
    answer: oneshot::Sender<RawObject>,
}

/// The questions of one `input_required` result.
pub(super) struct ShownQuestions {
    pub(super) requests: BTreeMap<String, InputRequest>,
    /// The longest of their timeouts.
    pub(super) timeout: Duration,
}

// The handler's side.
impl PendingQuestions {
    /// Returns the key of the handler's next question: `chosen`, or else a generated one.
    pub(super) fn assign_key(&self, chosen: Option<&str>) -> Result<String, AskError> {
        let mut table = self.table();
        table.questions_asked += 1;
        let key = match chosen {
            Some(key) => key.to_owned(),
            None => format!("question-{}", table.questions_asked),
        };
        if table.open.get(&key).is_some_and(|open| !open.answer.is_closed()) {
            return Err(AskError::usage(format_args!("two open questions have the key `{key}`")));
        }
        Ok(key)
    }

    /// Marks the early answer under `key` as used. Returns `false` if it has been used before.
    pub(super) fn claim_early_answer(&self, key: &str) -> bool {
        let mut table = self.table();
        let is_unused = table.used_early_answers.iter().all(|used| used != key);
        if is_unused {
            table.used_early_answers.push(key.to_owned());
        }
        is_unused
    }

    /// Opens a question, and waits until the driver delivers its answer.
    pub(super) async fn ask(
        &self,
        key: &str,
        request: &InputRequest,
        timeout: Duration,
    ) -> Result<RawObject, AskError> {
        let (answer, answered) = oneshot::channel();
        {
            let mut table = self.table();
            table.questions_opened += 1;
            let number = table.questions_opened;
            let request = request.clone();
            let question = OpenQuestion { number, request, timeout, shown: false, answer };
            table.open.insert(key.to_owned(), question);
        }
        self.wake_driver();
        answered.await.map_err(|_| AskError::cancelled())
    }

    /// Counts the time until the guard is dropped as time spent waiting for the client.
    pub(super) fn start_waiting(&self) -> WaitGuard<'_> {
        self.table().wait_clock.start();
        WaitGuard(self)
    }

    /// Keeps a replayed handler's round from ending until the guard is dropped.
    pub(super) fn start_step(&self) -> Result<StepGuard<'_>, AskError> {
        let mut table = self.table();
        if table.round_ended {
            return Err(AskError::replayed());
        }
        table.running_steps += 1;
        Ok(StepGuard(self))
    }

    /// Returns whether the handler's questions have ended a round.
    pub(crate) fn has_round_ended(&self) -> bool {
        self.table().round_ended
    }

    /// Makes the driver poll again.
    pub(crate) fn wake_driver(&self) {
        let driver = self.0.lock().driver.take();
        if let Some(driver) = driver {
            driver.wake();
        }
    }

    fn table(&self) -> MappedMutexGuard<'_, QuestionTable> {
        MutexGuard::map(self.0.lock(), |locked| &mut **locked.table.get_or_insert_default())
    }
}

// The driver's side.
impl PendingQuestions {
    /// Returns `Ready` when the round must end: a question is open, and no step is running.
    pub(crate) fn poll_round_end(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut locked = self.0.lock();
        if let Some(table) = &mut locked.table {
            table.open.retain(|_, open| !open.answer.is_closed());
            if !table.open.is_empty() && table.running_steps == 0 {
                table.round_ended = true;
                return Poll::Ready(());
            }
        }
        locked.driver = Some(cx.waker().clone());
        Poll::Pending
    }

    /// Returns the open questions for an `input_required` result, and marks them as shown.
    pub(super) fn show(&self) -> ShownQuestions {
        let mut shown = ShownQuestions { requests: BTreeMap::new(), timeout: Duration::ZERO };
        for (key, open) in &mut self.table().open {
            open.shown = true;
            shown.requests.insert(key.clone(), open.request.clone());
            shown.timeout = shown.timeout.max(open.timeout);
        }
        shown
    }

    /// Delivers a retry's answers. A question without an answer stays open for the next round.
    pub(crate) fn answer_shown(&self, answers: &RawObject) {
        self.deliver(|key, open| answers.raw(key).filter(|_| open.shown));
    }

    /// Returns the open questions under keys that are never used twice, as a task needs them.
    /// `cx` is woken when a question is opened or abandoned.
    pub(crate) fn watch_numbered(&self, cx: &mut Context<'_>) -> BTreeMap<String, InputRequest> {
        let mut locked = self.0.lock();
        locked.driver = Some(cx.waker().clone());
        let Some(table) = &mut locked.table else { return BTreeMap::new() };
        table.open.retain(|_, open| open.answer.poll_closed(cx).is_pending());
        table.open.values().map(|open| (open.numbered_key(), open.request.clone())).collect_small()
    }

    /// Delivers answers under the keys of [`watch_numbered`](Self::watch_numbered).
    pub(crate) fn answer_numbered(&self, answers: &RawObject) {
        self.deliver(|_, open| answers.raw(&open.numbered_key()));
    }

    /// Returns how long the handler has waited for its client, including a wait that is under way.
    pub(crate) fn time_waited(&self) -> Duration {
        self.table().wait_clock.total()
    }

    fn deliver(&self, find_answer: impl Fn(&str, &OpenQuestion) -> Option<RawJson>) {
        let mut table = self.table();
        for (key, open) in std::mem::take(&mut table.open) {
            match find_answer(&key, &open).map(RawObject::split) {
                Some(Ok(answer)) => _ = open.answer.send(answer),
                _ => _ = table.open.insert(key, open),
            }
        }
    }
}

impl OpenQuestion {
    fn numbered_key(&self) -> String {
        format!("input-{}", self.number)
    }
}

/// Measures the time during which at least one wait for the client is under way.
#[derive(Default)]
struct WaitClock {
    waits: usize,
    running_since: Option<Instant>,
    elapsed_before: Duration,
}

impl WaitClock {
    fn start(&mut self) {
        self.waits += 1;
        self.running_since.get_or_insert_with(Instant::now);
    }

    fn stop(&mut self) {
        self.waits -= 1;
        if self.waits == 0 {
            self.elapsed_before = self.total();
            self.running_since = None;
        }
    }

    fn total(&self) -> Duration {
        self.elapsed_before + self.running_since.map_or(Duration::ZERO, |since| since.elapsed())
    }
}

/// The guard of [`PendingQuestions::start_waiting`].
pub(super) struct WaitGuard<'a>(&'a PendingQuestions);

impl Drop for WaitGuard<'_> {
    fn drop(&mut self) {
        self.0.table().wait_clock.stop();
    }
}

/// The guard of [`PendingQuestions::start_step`].
pub(super) struct StepGuard<'a>(&'a PendingQuestions);

impl Drop for StepGuard<'_> {
    fn drop(&mut self) {
        self.0.table().running_steps -= 1;
        self.0.wake_driver();
    }
}
