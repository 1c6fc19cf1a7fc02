use parking_lot::Mutex;
use tokio::time::Instant;

/// Signs that waiting is still worthwhile, which hold a timeout off.
#[derive(Debug, Default)]
pub struct Activity(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    busy: usize,
    last: Option<Instant>,
}

/// Counts as activity until it is dropped.
#[derive(Debug)]
pub struct Busy<'a>(&'a Activity);

impl Activity {
    /// Notes that something has just happened.
    pub fn touch(&self) {
        self.0.lock().last = Some(Instant::now());
    }

    /// When something last happened, which is now while anything is busy.
    pub fn last(&self) -> Option<Instant> {
        let state = self.0.lock();
        if state.busy > 0 { Some(Instant::now()) } else { state.last }
    }

    /// Starts something that takes its time, such as asking the user.
    pub fn busy(&self) -> Busy<'_> {
        self.0.lock().busy += 1;
        Busy(self)
    }
}

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        let mut state = self.0.0.lock();
        *state = State { busy: state.busy - 1, last: Some(Instant::now()) };
    }
}
