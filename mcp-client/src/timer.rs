use std::pin::{Pin, pin};
use std::time::Duration;

use tandem_mcp_transport::client::Activity;
use tandem_mcp_transport::{Error, ErrorKind};
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, sleep_until};

use crate::hub::Hub;

/// Far enough to mean never, and near enough to add to an `Instant`.
const FOREVER: Duration = Duration::from_secs(30 * 365 * 24 * 60 * 60);

/// How long to wait for a server.
pub(crate) struct Timer<'a> {
    /// The setting that `timeout` comes from.
    setting: &'static str,
    /// Counted from the latest activity.
    timeout: Duration,
    max_duration: Duration,
    activities: [&'a Activity; 2],
}

impl<'a> Timer<'a> {
    /// A timer that only the connection's own activity holds off.
    pub(crate) fn of(hub: &'a Hub, setting: &'static str, timeout: Duration) -> Self {
        let max_duration = hub.settings.max_duration;
        Self { setting, timeout, max_duration, activities: [&hub.activity; 2] }
    }

    /// Lets a call's activity hold it off too.
    pub(crate) fn with(mut self, activity: &'a Activity) -> Self {
        self.activities[1] = activity;
        self
    }

    /// Waits for `work`. If time runs out, the caller decides whether to drop it.
    pub(crate) async fn run<T>(
        &self,
        what: &str,
        mut work: Pin<&mut impl Future<Output = Result<T, Error>>>,
    ) -> Result<T, Error> {
        let (start, timeout) = (Instant::now(), self.timeout.min(FOREVER));
        let end = start + self.max_duration.clamp(timeout, FOREVER);
        let mut alarm = pin!(sleep_until(start + timeout));
        loop {
            tokio::select! {
                biased;
                outcome = &mut work => return outcome,
                // A server that never pauses uses up the task's budget at every turn.
                () = unconstrained(&mut alarm) => {}
            }
            let now = Instant::now();
            let active = self.activities.iter().filter_map(|activity| activity.last());
            let due = active.fold(start, Instant::max) + timeout;
            let (setting, limit) = if due <= now {
                (self.setting, timeout)
            } else if end <= now {
                ("max_duration", end - start)
            } else {
                alarm.as_mut().reset(due.min(end));
                continue;
            };
            let problem = format!("{what} got no answer within the {setting} of {limit:?}");
            return Err(Error::new(ErrorKind::Timeout, problem));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn work_that_is_always_ready_still_times_out() {
        let (activity, timeout) = (Activity::default(), Duration::from_millis(1));
        let timer = Timer {
            setting: "timeout",
            timeout,
            max_duration: timeout,
            activities: [&activity; 2],
        };
        let start = Instant::now();
        let flood = async {
            while start.elapsed() < Duration::from_secs(20) {
                tokio::task::coop::consume_budget().await;
            }
            Ok(())
        };
        assert!(timer.run("a flood", pin!(flood)).await.unwrap_err().is_timeout());
    }
}
