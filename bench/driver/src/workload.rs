//! The requests of each row, and the results that they must get.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use fastrand::Rng;
use fixture::{FILLER_DESCRIPTION, FILLERS, Row, Rows};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::text;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Revision {
    /// Every request carries the client's version, name and capabilities
    #[value(name = "2026-07-28")]
    PerRequest,
    /// The client opens with `initialize`
    #[value(name = "2025-11-25")]
    Handshake,
}

impl Revision {
    pub fn name(self) -> &'static str {
        match self {
            Self::PerRequest => "2026-07-28",
            Self::Handshake => "2025-11-25",
        }
    }
}

pub const REQUEST_META: &str = concat!(
    r#""io.modelcontextprotocol/protocolVersion":"2026-07-28","#,
    r#""io.modelcontextprotocol/clientInfo":{"name":"bench","version":"1.0.0"},"#,
    r#""io.modelcontextprotocol/clientCapabilities":{"elicitation":{"form":{}},"sampling":{}}"#,
);
pub const INITIALIZE: &str = concat!(
    r#"{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-11-25","#,
    r#""clientInfo":{"name":"bench","version":"1.0.0"},"#,
    r#""capabilities":{"elicitation":{"form":{}},"sampling":{}}}}"#,
);
pub const INITIALIZED: &str = r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#;

pub fn check_initialize_reply(reply: &[u8]) -> Result<()> {
    let reply: Value = serde_json::from_slice(reply).context("no reply to `initialize`")?;
    let agreed = reply["result"]["protocolVersion"] == Revision::Handshake.name();
    ensure!(agreed, "`initialize` was answered with {reply}");
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    Add,
    AddBlocking,
    Echo,
    /// `echo`, with a text that is nearly all `\u` escapes.
    EchoEscaped,
    Rows,
    Total,
    Steps,
    ListTools,
}

/// One input, and what it must bring.
pub struct Case {
    /// Members of `params`, as JSON without the braces.
    pub params: String,
    pub steps: usize,
    pub expected: Expected,
}

pub enum Expected {
    Text(String),
    Rows(Rows),
    Tools,
}

impl Work {
    pub fn method(self) -> &'static str {
        if self.tool().is_some() { "tools/call" } else { "tools/list" }
    }

    pub fn tool(self) -> Option<&'static str> {
        Some(match self {
            Self::Add => "add",
            Self::AddBlocking => "add_blocking",
            Self::Echo | Self::EchoEscaped => "echo",
            Self::Rows => "rows",
            Self::Total => "total",
            Self::Steps => "steps",
            Self::ListTools => return None,
        })
    }

    /// The inputs that the calls take in turn; the same for every contender.
    pub fn cases(self) -> Vec<Case> {
        let mut rng = Rng::with_seed(1);
        match self {
            Self::Add | Self::AddBlocking => Vec::from_iter((0..512).map(|_| {
                let (a, b) = (rng.i64(-1_000_000..1_000_000), rng.i64(0..1_000_000));
                self.case(json!({"a": a, "b": b}), a + b)
            })),
            Self::Echo => Vec::from_iter((0..8).map(|_| {
                let text = text::source_code(&mut rng);
                self.case(json!({"text": text}), text)
            })),
            Self::EchoEscaped => Vec::from_iter((0..8).map(|_| {
                let text = text::chinese(&mut rng);
                let case = self.case(json!({"text": text}), text);
                Case { params: text::escape_non_ascii(&case.params), ..case }
            })),
            Self::Total => Vec::from_iter((0..16).map(|_| {
                let rows =
                    Rows { rows: (0..200).map(|_| Row::numbered(rng.u32(..1000))).collect() };
                self.case(json!(rows), rows.total())
            })),
            Self::Rows => Vec::from_iter((196..=204).map(|count| Case {
                expected: Expected::Rows(Rows::first(count)),
                ..self.case(json!({"count": count}), "")
            })),
            Self::Steps => Vec::from_iter(
                (48..=52).map(|steps| Case { steps, ..self.case(json!({"count": steps}), "done") }),
            ),
            Self::ListTools => {
                vec![Case { params: String::new(), steps: 0, expected: Expected::Tools }]
            }
        }
    }

    fn case(self, arguments: Value, text: impl ToString) -> Case {
        let params = format!(r#""name":{},"arguments":{arguments}"#, json!(self.tool()));
        Case { params, steps: 0, expected: Expected::Text(text.to_string()) }
    }
}

impl Expected {
    pub fn check(&self, result: &Value) -> Result<()> {
        ensure!(result.is_object() && result["isError"] != true, "an error");
        let text = result["content"][0]["text"].as_str().unwrap_or_default();
        match self {
            Self::Text(expected) => ensure!(text == expected, "a wrong result"),
            Self::Rows(rows) => {
                ensure!(Rows::deserialize(&result["structuredContent"])? == *rows, "wrong rows");
                ensure!(serde_json::from_str::<Rows>(text)? == *rows, "a wrong text copy");
            }
            Self::Tools => {
                let tools = result["tools"].as_array().context("no list of tools")?.iter();
                let names: HashSet<&str> = tools
                    .filter(|tool| tool["description"] == FILLER_DESCRIPTION)
                    .filter(|tool| tool["inputSchema"]["properties"]["rows"].is_object())
                    .filter_map(|tool| tool["name"].as_str())
                    .collect();
                let listed = |index| names.contains(format!("filler_{index}").as_str());
                ensure!((0..FILLERS).all(listed), "a list that lacks tools");
            }
        }
        Ok(())
    }
}
