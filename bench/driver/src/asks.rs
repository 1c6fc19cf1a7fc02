//! Makes `confirm` calls, answers their questions and checks every message, on any transport.
//!
//! On 2026-07-28 the question is an `input_required` result, and the answer goes in a retry of the
//! call. Before that, the question is a request from the server, and the answer is its response.
//!
//! These messages differ from call to call, so each one is parsed, without building a tree. Only
//! the question itself is compared with the bytes of the last one that was checked.

use std::{
    collections::HashMap,
    io::Write,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use fixture::QUESTION;
use serde::Deserialize;
use serde_json::{Map, Value, value::RawValue};

use crate::{
    calls::excerpt,
    workload::{REQUEST_META, Revision},
};

const CALL: &str = r#""method":"tools/call","params":{"name":"confirm","arguments":{}"#;

pub struct Asks {
    revision: Revision,
    /// How many calls have been started. Call `n` has the id `2n`, and its retry `2n + 1`.
    started: u64,
    /// When each open call was started.
    open: HashMap<u64, Instant>,
    /// How many questions have been answered. Answer `n` gives the name `user-n`.
    answered: u64,
    /// The answers that no result has repeated yet, each with its call if that is known.
    answers: HashMap<u64, Option<u64>>,
    /// The last question that was checked, as it was sent.
    question: String,
    /// Its key in `inputRequests`, as JSON.
    question_key: String,
    /// Of every finished call.
    pub latencies: Vec<Duration>,
}

/// What a message from the server was.
#[derive(Debug, PartialEq)]
pub enum Received {
    Question,
    Result,
}

#[derive(Deserialize)]
struct Message<'a> {
    jsonrpc: &'a str,
    id: &'a RawValue,
    method: Option<&'a str>,
    params: Option<&'a RawValue>,
    result: Option<CallResult<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CallResult<'a> {
    result_type: &'a str,
    input_requests: Option<&'a RawValue>,
    request_state: Option<&'a RawValue>,
    content: Vec<Content<'a>>,
    is_error: bool,
}

#[derive(Deserialize)]
struct Content<'a> {
    text: &'a str,
}

impl Asks {
    pub fn new(revision: Revision) -> Self {
        Self {
            revision,
            started: 0,
            open: HashMap::new(),
            answered: 0,
            answers: HashMap::new(),
            question: String::new(),
            question_key: String::new(),
            latencies: Vec::new(),
        }
    }

    pub fn open_calls(&self) -> usize {
        self.open.len()
    }

    /// Appends the next request to `out`, and gives the call's number.
    pub fn start(&mut self, out: &mut Vec<u8>) -> Result<u64> {
        self.started += 1;
        write!(out, r#"{{"jsonrpc":"2.0","id":{},{CALL}"#, self.started * 2)?;
        if self.revision == Revision::PerRequest {
            write!(out, r#","_meta":{{{REQUEST_META}}}"#)?;
        }
        out.extend_from_slice(b"}}");
        self.open.insert(self.started, Instant::now());
        Ok(self.started)
    }

    /// Checks a message, and appends the answer to `out` if it is a question.
    ///
    /// `call` is the call on whose response the message came. On stdio there is none.
    pub fn receive(
        &mut self,
        bytes: &[u8],
        call: Option<u64>,
        out: &mut Vec<u8>,
    ) -> Result<Received> {
        self.check(bytes, call, out).map_err(|fault| anyhow!("{fault}: {}", excerpt(bytes)))
    }

    fn check(&mut self, bytes: &[u8], call: Option<u64>, out: &mut Vec<u8>) -> Result<Received> {
        let message: Message = serde_json::from_str(str::from_utf8(bytes)?)?;
        ensure!(message.jsonrpc == "2.0", "not JSON-RPC");
        if message.method.is_some() {
            self.answer_request(&message, call, out)?;
            return Ok(Received::Question);
        }

        let result = message.result.filter(|result| !result.is_error).context("an error")?;
        let id: u64 = message.id.get().parse()?;
        let number = id / 2;
        ensure!(self.open.contains_key(&number), "a message for no open call");
        ensure!(call.is_none_or(|call| call == number), "a message for another call");
        let is_retry = id % 2 == 1;
        if self.revision == Revision::PerRequest && !is_retry {
            self.retry(number, &result, out)?;
            return Ok(Received::Question);
        }
        self.finish(number, &result)?;
        Ok(Received::Result)
    }

    fn answer_request(
        &mut self,
        request: &Message,
        call: Option<u64>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let is_expected =
            self.revision == Revision::Handshake && request.method == Some("elicitation/create");
        ensure!(is_expected, "an unexpected request");
        let params = request.params.context("a request without parameters")?.get();
        if params != self.question {
            check_question(&serde_json::from_str(params)?)?;
            params.clone_into(&mut self.question);
        }
        write!(out, r#"{{"jsonrpc":"2.0","id":{},"result":"#, request.id)?;
        self.write_answer(call, out)?;
        out.push(b'}');
        Ok(())
    }

    fn retry(&mut self, call: u64, result: &CallResult, out: &mut Vec<u8>) -> Result<()> {
        ensure!(result.result_type == "input_required", "a result without a question before it");
        let requests = result.input_requests.context("no question")?.get();
        if requests != self.question {
            let parsed: Map<String, Value> = serde_json::from_str(requests)?;
            let [(key, request)] = Vec::from_iter(&parsed)[..] else { bail!("not one question") };
            ensure!(request["method"] == "elicitation/create", "an unexpected request");
            check_question(&request["params"])?;
            self.question_key = serde_json::to_string(key)?;
            requests.clone_into(&mut self.question);
        }
        write!(out, r#"{{"jsonrpc":"2.0","id":{},{CALL}"#, call * 2 + 1)?;
        if let Some(state) = result.request_state {
            write!(out, r#","requestState":{state}"#)?;
        }
        write!(out, r#","inputResponses":{{{}:"#, self.question_key)?;
        self.write_answer(Some(call), out)?;
        Ok(write!(out, r#"}},"_meta":{{{REQUEST_META}}}}}}}"#)?)
    }

    fn write_answer(&mut self, call: Option<u64>, out: &mut Vec<u8>) -> Result<()> {
        self.answered += 1;
        ensure!(self.answered <= self.started, "more questions than calls");
        self.answers.insert(self.answered, call);
        Ok(write!(out, r#"{{"action":"accept","content":{{"name":"user-{}"}}}}"#, self.answered)?)
    }

    fn finish(&mut self, call: u64, result: &CallResult) -> Result<()> {
        let (answer, count) = result.answer_and_count().context("a wrong result")?;
        let asked_by = self.answers.remove(&answer).context("a name that was not given")?;
        ensure!(asked_by.is_none_or(|it| it == call), "the name of another call");
        // Each call counts once, before it asks. So all that had asked by then have counted.
        ensure!((answer..=self.started).contains(&count), "a wrong count");
        self.latencies.extend(self.open.remove(&call).map(|started| started.elapsed()));
        Ok(())
    }
}

impl CallResult<'_> {
    /// Reads the text `user-ANSWER COUNT`.
    fn answer_and_count(&self) -> Option<(u64, u64)> {
        let (answer, count) = self.content.first()?.text.strip_prefix("user-")?.split_once(' ')?;
        answer.parse().ok().zip(count.parse().ok())
    }
}

fn check_question(params: &Value) -> Result<()> {
    let schema = &params["requestedSchema"];
    let is_right = params["message"] == QUESTION
        && schema["properties"]["name"]["type"] == "string"
        && schema["required"][0] == "name";
    ensure!(is_right, "a wrong question");
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn receive(asks: &mut Asks, message: Value) -> Result<(Received, Value)> {
        let mut out = Vec::new();
        let received = asks.receive(message.to_string().as_bytes(), None, &mut out)?;
        Ok((received, serde_json::from_slice(&out).unwrap_or_default()))
    }

    fn question(id: u64, message: &str) -> Value {
        let schema = json!({"properties": {"name": {"type": "string"}}, "required": ["name"]});
        let params = json!({"message": message, "requestedSchema": schema});
        let requests = json!({"key": {"method": "elicitation/create", "params": params}});
        let result =
            json!({"resultType": "input_required", "inputRequests": requests, "requestState": "s"});
        json!({"jsonrpc": "2.0", "id": id, "result": result})
    }

    fn result(id: u64, text: &str) -> Value {
        json!({"jsonrpc": "2.0", "id": id, "result": {"content": [{"type": "text", "text": text}]}})
    }

    fn two_open_calls() -> Asks {
        let mut asks = Asks::new(Revision::PerRequest);
        asks.start(&mut Vec::new()).unwrap();
        asks.start(&mut Vec::new()).unwrap();
        asks
    }

    #[test]
    fn a_retry_carries_the_answer_and_the_state() {
        let (_, retry) = receive(&mut two_open_calls(), question(2, QUESTION)).unwrap();
        assert_eq!(retry["id"], 3);
        assert_eq!(retry["params"]["requestState"], "s");
        assert_eq!(retry["params"]["inputResponses"]["key"]["content"]["name"], "user-1");
    }

    #[test]
    fn a_wrong_question_is_caught_after_a_right_one() {
        let mut asks = two_open_calls();
        receive(&mut asks, question(2, QUESTION)).unwrap();
        assert!(receive(&mut asks, question(4, "Who?")).is_err());
    }

    #[test]
    fn a_result_needs_its_own_name_and_a_possible_count() {
        let texts = ["user-2 2", "user-1 2", "user-3 2", "user-2 1", "user-2 3", "user-2"];
        for (index, text) in texts.into_iter().enumerate() {
            let mut asks = two_open_calls();
            receive(&mut asks, question(2, QUESTION)).unwrap();
            receive(&mut asks, question(4, QUESTION)).unwrap();
            assert_eq!(receive(&mut asks, result(5, text)).is_ok(), index == 0, "{text}");
        }
    }
}
