use std::time::Duration;

const FIRST: Duration = Duration::from_millis(250);
const LONGEST: Duration = Duration::from_secs(30);
/// Together these wait for about a minute.
const ATTEMPTS: u32 = 8;

/// Growing pauses between attempts to get a stream or a session back.
#[derive(Debug, Default)]
pub struct Backoff {
    attempts: u32,
}

impl Backoff {
    /// The pause before the next attempt.
    pub fn pause(&mut self) -> Duration {
        let pause = (FIRST * (1 << self.attempts)).min(LONGEST);
        self.attempts = ATTEMPTS.min(self.attempts + 1);
        pause
    }

    /// Whether it is time to report the failure.
    pub fn is_spent(&self) -> bool {
        self.attempts == ATTEMPTS
    }
}
