//! The life of one task: it runs the handler, and is the only writer of the task's record.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tandem_mcp_core::{RawJson, RawObject, RpcError};
use tandem_mcp_server::{Detached, DetachedEvent};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use super::table::{Errand, Seat, Table};
use super::{Peers, Record, Settings};

const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// What a client can tell a task.
#[derive(serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Order {
    Answer(RawJson),
    Cancel,
}

pub(super) struct Keeper {
    record: Record,
    seat: Seat,
    peers: Option<Peers>,
    errands: mpsc::Receiver<Errand>,
    settings: Settings,
}

impl Keeper {
    /// From here on, every instance finds the task.
    pub(super) async fn new(
        table: &Arc<Table>,
        peers: Option<Peers>,
        record: Record,
        settings: Settings,
    ) -> Result<Self, RpcError> {
        let (sender, errands) = mpsc::channel(1);
        let seat = table.admit(&record, sender, &settings)?;
        if let Some(peers) = &peers {
            peers.save(&record, settings.max_duration + settings.keep_for).await?;
        }
        Ok(Self { record, seat, peers, errands, settings })
    }

    pub(super) async fn keep(mut self, mut handler: Detached) {
        self.run(&mut handler).await;
        let Self { record, mut seat, peers, errands, settings } = self;
        let (expiry, size) = (Instant::now() + settings.keep_for, record.size());
        drop(errands);
        let stop = async {
            // A cancelled handler that writes runs on, and must count for as long as it does.
            handler.cancel().await;
            seat.retire(size);
        };
        // Until the store has the end, the other instances get it from this one.
        let share = async {
            let Some(peers) = &peers else { return };
            while let Some(left) = expiry.checked_duration_since(Instant::now())
                && peers.save(&record, left).await.is_err()
            {
                sleep(RETRY_PAUSE).await;
            }
        };
        tokio::join!(stop, share);
        // Apart from this task, which a stopping server waits for.
        tokio::spawn(async move {
            sleep_until(expiry).await;
            drop(seat);
        });
    }

    async fn run(&mut self, handler: &mut Detached) {
        let mut out_of_time = pin!(sleep(self.settings.max_duration));
        while !self.record.task.status.is_final() {
            let mut done = None;
            tokio::select! {
                biased;
                () = &mut out_of_time => self.record.end(Some(self.timed_out())),
                Some((order, ack)) = self.errands.recv() => {
                    self.obey(order, handler);
                    done = Some(ack);
                }
                event = handler.next() => match event {
                    DetachedEvent::Progress(progress) => self.record.progress(progress),
                    DetachedEvent::Questions(questions) => self.record.ask(questions),
                    DetachedEvent::Ended(outcome) => self.record.end(Some(outcome)),
                    _ => {}
                },
            }
            self.record.touch(&self.settings);
            self.seat.show(&self.record);
            drop(done);
        }
    }

    fn obey(&mut self, order: Order, handler: &Detached) {
        match order {
            Order::Cancel => self.record.end(None),
            Order::Answer(answers) => {
                let answers = RawObject::split(answers).unwrap_or_default();
                handler.answer(&answers);
                let mut open = self.record.task.input_requests.take().unwrap_or_default();
                open.retain(|key, _| !answers.raw(key).is_some_and(|answer| answer.is_object()));
                self.record.ask(open);
            }
        }
    }

    fn timed_out(&self) -> Result<RawJson, RpcError> {
        let limit = self.settings.max_duration;
        let message = format!("The task took longer than the server's max_duration of {limit:?}");
        Err(RpcError::new(RpcError::TIMED_OUT, message))
    }
}
