//! Parking: a handler that has caused an `input_required` result waits for the client's retry.
//!
//! A parked execution is owned by a task, its keeper, which keeps polling it. The `requestState`
//! is a random key into the table of keepers. A retry of the same call removes that key, so only
//! one retry can succeed, and then asks the keeper for the execution. If no retry comes in time,
//! the transport closes or the call is given up to make room, the keeper drops the execution, which
//! cancels the handler.

use std::future::{pending, poll_fn};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tandem_mcp_core::protocol::{InputRequired, round_key};
use tandem_mcp_core::{RawObject, Reply, RpcError};
use tandem_mcp_transport::{RecentKeys, random};
use tokio::sync::oneshot;

use super::pending::ShownQuestions;
use super::seal::unusable;
use crate::execution::Execution;
use crate::{Call, Outcome};

/// How much longer a keeper waits than the handler's questions do, so that the handler sees a
/// timeout rather than a cancellation.
const TIMEOUT_GRACE: Duration = Duration::from_secs(1);

/// A retry sends this to a keeper, which sends the execution back through it.
type Claim = oneshot::Sender<Execution>;

/// A server's parked handlers.
pub(crate) struct Parking {
    /// Every state starts with this, which tells a used state from one of another process.
    prefix: String,
    /// The keys are random, so that nobody can guess a state.
    parked: Mutex<HashMap<u128, Parked>>,
    /// The keys of the calls that have been given up.
    given_up: RecentKeys,
}

struct Parked {
    first_round: Call,
    keeper: oneshot::Sender<Claim>,
}

impl Default for Parking {
    fn default() -> Self {
        Self {
            prefix: format!("{:016x}", u64::from_be_bytes(random::bytes())),
            parked: Mutex::default(),
            given_up: RecentKeys::default(),
        }
    }
}

impl Parking {
    /// Parks `execution`, and returns the `input_required` result that answers `round`.
    pub(crate) fn park(&self, execution: Execution, round: &Call) -> Outcome {
        execution.state().suspend();
        let ShownQuestions { requests, timeout } = execution.state().questions().show();

        let key = u128::from_be_bytes(random::bytes());
        let (keeper, claims) = oneshot::channel();
        self.parked.lock().insert(key, Parked { first_round: execution.call.clone(), keeper });
        let registration = Registration { call: execution.call.clone(), key };
        let keep_for = timeout.saturating_add(TIMEOUT_GRACE);
        execution.keep_running(|execution| keep(execution, registration, claims, keep_for));

        let state = round.server().clusters().address(self.state_of(key));
        Ok(Reply::InputRequired(InputRequired::new().input_requests(requests).request_state(state)))
    }

    /// Takes the execution that the `requestState` in a retry's `params` refers to. `is_same_call`
    /// gets the call's first round, and returns whether the retry has its [`Binding`].
    ///
    /// # Errors
    ///
    /// Fails if the state was not issued here for this call, has expired, or has been used.
    ///
    /// [`Binding`]: super::Binding
    pub(crate) async fn claim(
        &self,
        params: &RawObject,
        is_same_call: impl FnOnce(&Call) -> bool,
    ) -> Result<Execution, RpcError> {
        let foreign = || {
            unusable(
                "it was altered, belongs to another call or caller, or comes from another server \
                 process (after a restart, or behind a load balancer, where instances need a \
                 shared store or replay)",
            )
        };
        let state = params.text(round_key::REQUEST_STATE).unwrap_or_default();
        let key = self.key_in(&state).ok_or_else(foreign)?;
        let gone = || {
            unusable(if self.given_up.contains(key) {
                "the server gave up waiting for this answer, to make room for other calls"
            } else {
                "it was altered or has been used already, or its handler stopped waiting at the \
                 answer_timeout, at a shutdown or to make room for other calls"
            })
        };

        // The comparison may read large arguments, so it runs outside the lock.
        let first_round = self.parked.lock().get(&key).map(|parked| parked.first_round.clone());
        if !is_same_call(&first_round.ok_or_else(gone)?) {
            return Err(foreign());
        }
        let Parked { keeper, .. } = self.remove(key).ok_or_else(gone)?;
        let (claim, execution) = oneshot::channel();
        keeper.send(claim).map_err(|_| gone())?;
        execution.await.map_err(|_| gone())
    }

    fn state_of(&self, key: u128) -> String {
        format!("{}{key:032x}", self.prefix)
    }

    /// Returns the key, if `state` is spelled exactly as this server would issue it.
    fn key_in(&self, state: &str) -> Option<u128> {
        // In a cluster, the state starts with the id of the instance and a dot.
        let local = state.split_once('.').map_or(state, |(_, local)| local);
        random::parse_id(local.strip_prefix(&self.prefix)?)
    }

    fn remove(&self, key: u128) -> Option<Parked> {
        self.parked.lock().remove(&key)
    }
}

/// Removes a keeper's entry from the table when the keeper ends, however it does.
struct Registration {
    call: Call,
    key: u128,
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.call.server().parking().remove(self.key);
    }
}

/// Keeps a parked handler running until a retry claims it, for at most `keep_for`.
async fn keep(
    mut execution: Execution,
    registration: Registration,
    claims: oneshot::Receiver<Claim>,
    keep_for: Duration,
) {
    let call = &registration.call;
    let holdings = call.holdings();
    let _wait = holdings.start_wait(0);
    let given_up = async {
        holdings.given_up().wait().await;
        call.server().parking().given_up.insert(registration.key);
    };
    let run_handler = async {
        poll_fn(|cx| execution.poll_finished(cx)).await;
        // The handler may finish without its answers. The retry then gets its outcome.
        execution.charge_outcome();
        pending::<()>().await;
    };
    let claim = tokio::select! {
        biased;
        claim = claims => claim.ok(),
        () = given_up => None,
        () = run_handler => None,
        () = tokio::time::sleep(keep_for) => None,
        () = call.peer().closing.wait() => None,
    };
    if let Some(claim) = claim {
        _ = claim.send(execution);
    }
}
