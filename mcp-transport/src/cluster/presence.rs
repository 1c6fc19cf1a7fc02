//! Which instances are alive: each keeps renewing a record of its own.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::{Cluster, InstanceId};
use crate::Error;

const BEAT: Duration = Duration::from_millis(500);
const LIFETIME: Duration = Duration::from_secs(3);
/// A store that has restarted or stalled lacks the records of living instances too, until their
/// next beat. So a record is looked for this many times, a beat apart.
const LOOKS: u32 = 5;

#[derive(Default)]
pub(super) struct Presence {
    /// Spares the store a question from each of the calls that wait for one instance.
    seen_lately: Mutex<HashMap<InstanceId, Instant>>,
    recovered: Notify,
}

impl Cluster {
    /// Whether an instance has stopped, crashed or lost the store. That shows within about five
    /// seconds, and a true answer takes two of them.
    pub async fn has_died(&self, instance: InstanceId) -> Result<bool, Error> {
        let (seen_lately, mut misses) = (&self.0.presence.seen_lately, 0);
        let was_seen = seen_lately.lock().get(&instance).is_some_and(|at| at.elapsed() < BEAT);
        if was_seen || instance == self.instance() {
            return Ok(false);
        }
        while self.get::<bool>(&key(instance), None).await?.is_none() {
            misses += 1;
            if misses == LOOKS {
                return Ok(true);
            }
            sleep(BEAT).await;
        }
        seen_lately.lock().insert(instance, Instant::now());
        Ok(false)
    }

    /// Waits until an instance [has died](Self::has_died), through any outage of the store.
    pub async fn death_of(&self, instance: InstanceId) {
        loop {
            sleep(2 * BEAT).await;
            if let Ok(true) = self.has_died(instance).await {
                return;
            }
        }
    }

    /// Waits until the store is back from what may have cost it records. For one waiter.
    pub(crate) async fn recovery(&self) {
        self.0.presence.recovered.notified().await;
    }

    pub(super) async fn beat(self) {
        let (key, presence, mut is_down) = (key(self.instance()), &self.0.presence, false);
        loop {
            let beat = async {
                let was_kept = self.get::<bool>(&key, Some(LIFETIME)).await?.is_some();
                if !was_kept {
                    self.put(&key, &true, LIFETIME).await?;
                }
                Ok::<_, Error>(was_kept)
            };
            let outcome = beat.await;
            match &outcome {
                Ok(true) if !is_down => {}
                Ok(_) => presence.recovered.notify_one(),
                Err(_) if is_down => {}
                Err(error) => tracing::error!(%error, "the shared store cannot be reached"),
            }
            is_down = outcome.is_err();
            presence.seen_lately.lock().retain(|_, at| at.elapsed() < BEAT);
            sleep(BEAT).await;
        }
    }
}

fn key(instance: InstanceId) -> String {
    format!("instance:{instance}")
}
