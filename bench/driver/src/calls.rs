//! Writes requests and checks every message that comes back, on any transport.
//!
//! Parsing each reply would cost more than a fast server spends on writing it. So a message is
//! parsed and checked the first time, and later ones for the same input pass if they are the same
//! bytes but for the id. Any other message is parsed and checked in full.

use std::{
    io::Write,
    ops::Range,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use memchr::memmem::Finder;
use serde_json::Value;

use crate::workload::{Case, REQUEST_META, Revision, Work};

/// Above the id of any row in a result, so that the two cannot be confused.
const FIRST_ID: u64 = 1000;

pub struct Calls {
    method: &'static str,
    revision: Revision,
    cases: Vec<Case>,
    /// For each case, the checked messages in their order: progress, then the result.
    checked: Vec<Vec<Option<Checked>>>,
    /// The keys under which a message names its call.
    id_keys: Vec<Finder<'static>>,
    next_id: u64,
    /// Of every finished call.
    pub latencies: Vec<Duration>,
}

pub struct Call {
    pub id: u64,
    case: usize,
    steps_seen: usize,
    started: Instant,
}

/// A message from the server, and the call that it appears to belong to.
pub struct Message<'a> {
    pub id: u64,
    bytes: &'a [u8],
    id_span: Range<usize>,
}

#[derive(Clone)]
struct Checked {
    before_id: Vec<u8>,
    after_id: Vec<u8>,
}

impl Calls {
    pub fn new(work: Work, revision: Revision) -> Self {
        let cases = work.cases();
        let token = (work == Work::Steps).then_some(r#""progressToken":"#);
        Self {
            method: work.method(),
            revision,
            checked: cases.iter().map(|case| vec![None; case.steps + 1]).collect(),
            cases,
            id_keys: token.into_iter().chain([r#""id":"#]).map(Finder::new).collect(),
            next_id: FIRST_ID,
            latencies: Vec::new(),
        }
    }

    /// Appends the next request to `out`.
    pub fn start(&mut self, out: &mut Vec<u8>) -> Result<Call> {
        let id = self.next_id;
        self.next_id += 1;
        let case = id as usize % self.cases.len();
        let Case { params, steps, .. } = &self.cases[case];
        write!(
            out,
            r#"{{"jsonrpc":"2.0","id":{id},"method":"{}","params":{{{params}"#,
            self.method
        )?;
        let comma = if params.is_empty() { "" } else { "," };
        match (self.revision, steps) {
            (Revision::Handshake, 0) => {}
            (Revision::Handshake, _) => write!(out, r#","_meta":{{"progressToken":{id}}}"#)?,
            (Revision::PerRequest, 0) => write!(out, r#"{comma}"_meta":{{{REQUEST_META}}}"#)?,
            (Revision::PerRequest, _) => {
                write!(out, r#","_meta":{{{REQUEST_META},"progressToken":{id}}}"#)?
            }
        }
        out.extend_from_slice(b"}}");
        Ok(Call { id, case, steps_seen: 0, started: Instant::now() })
    }

    pub fn identify<'a>(&self, bytes: &'a [u8]) -> Result<Message<'a>> {
        let number_at = |start: usize| {
            let digits = bytes[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
            let id_span = start..start + digits;
            let id = str::from_utf8(&bytes[id_span.clone()]).ok()?.parse().ok()?;
            (id >= FIRST_ID).then_some(Message { id, bytes, id_span })
        };
        self.id_keys
            .iter()
            .find_map(|key| key.find_iter(bytes).find_map(|at| number_at(at + key.needle().len())))
            .with_context(|| format!("a message that belongs to no call: {}", excerpt(bytes)))
    }

    /// Checks that `message` is the next one that `call` should get. True if it ends the call.
    pub fn check(&mut self, call: &mut Call, message: &Message) -> Result<bool> {
        let Message { id, bytes, id_span } = message;
        ensure!(*id == call.id, "a message for another call: {}", excerpt(bytes));
        let case = &self.cases[call.case];
        let (before, after) = (&bytes[..id_span.start], &bytes[id_span.end..]);
        let checked = &mut self.checked[call.case][call.steps_seen];
        if !checked.as_ref().is_some_and(|it| it.before_id == before && it.after_id == after) {
            check_in_full(case, call, bytes)
                .map_err(|fault| anyhow::anyhow!("{fault}: {}", excerpt(bytes)))?;
            *checked = Some(Checked { before_id: before.to_vec(), after_id: after.to_vec() });
        }
        if call.steps_seen < case.steps {
            call.steps_seen += 1;
            return Ok(false);
        }
        self.latencies.push(call.started.elapsed());
        Ok(true)
    }
}

fn check_in_full(case: &Case, call: &Call, bytes: &[u8]) -> Result<()> {
    let message: Value = serde_json::from_slice(bytes)?;
    ensure!(message["jsonrpc"] == "2.0" && message["error"].is_null(), "an error");
    if call.steps_seen == case.steps {
        ensure!(message["id"] == call.id, "not the call's result");
        return case.expected.check(&message["result"]);
    }
    let (params, step) = (&message["params"], call.steps_seen + 1);
    ensure!(
        message["method"] == "notifications/progress"
            && params["progressToken"] == call.id
            && params["progress"].as_f64() == Some(step as f64)
            && params["total"].as_f64() == Some(case.steps as f64),
        "progress {step} of {} was lost or late; in its place",
        case.steps
    );
    Ok(())
}

pub fn excerpt(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(200)]);
    format!("`{}`", text.trim().replace(['`', '\r', '\n'], " "))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn progress(id: u64, step: usize, total: usize) -> Value {
        let params = json!({"progressToken": id, "progress": step, "total": total});
        json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": params})
    }

    fn result(id: u64, text: &str) -> Value {
        json!({"jsonrpc": "2.0", "id": id, "result": {"content": [{"type": "text", "text": text}]}})
    }

    /// Answers a `steps` call, after `spoil` has had its way with the right messages.
    fn answer(calls: &mut Calls, spoil: fn(&mut Vec<Value>, u64)) -> Result<bool> {
        let mut call = calls.start(&mut Vec::new())?;
        let total = calls.cases[call.case].steps;
        let mut messages: Vec<_> = (1..=total).map(|step| progress(call.id, step, total)).collect();
        messages.push(result(call.id, "done"));
        spoil(&mut messages, call.id);
        messages.iter().try_fold(false, |_, message| {
            let bytes = message.to_string().into_bytes();
            calls.check(&mut call, &calls.identify(&bytes)?)
        })
    }

    #[test]
    fn faults_are_caught_before_and_after_the_right_messages_are_known() {
        let faults: [fn(&mut Vec<Value>, u64); 5] = [
            |messages, _| drop(messages.remove(7)),
            |messages, _| drop(messages.remove(messages.len() - 2)),
            |messages, _| messages.swap(3, 4),
            |messages, id| *messages.last_mut().unwrap() = result(id, "dune"),
            |messages, id| *messages.last_mut().unwrap() = result(id + 1, "done"),
        ];
        for fault in faults {
            let mut calls = Calls::new(Work::Steps, Revision::PerRequest);
            assert!(answer(&mut calls, fault).is_err());
            for _ in 0..10 {
                assert!(answer(&mut calls, |_, _| ()).unwrap());
            }
            assert!(answer(&mut calls, fault).is_err());
            assert_eq!(calls.latencies.len(), 10);
        }
    }
}
