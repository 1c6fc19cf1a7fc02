//! One pass over a request, and its reply written straight into a buffer.

use std::{io::Write, sync::LazyLock};

use anyhow::{Result, bail, ensure};
use fixture::{FILLER_DESCRIPTION, FILLERS, QUESTION, Row, Rows};
use serde::Deserialize;
use serde_json::{json, value::RawValue};

#[derive(Deserialize)]
pub struct Message<'a> {
    id: Option<&'a RawValue>,
    pub method: &'a str,
    #[serde(borrow, default)]
    params: Params<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Params<'a> {
    name: &'a str,
    arguments: Arguments,
    #[serde(borrow, rename = "_meta")]
    meta: Meta<'a>,
    input_responses: Option<InputResponses<'a>>,
    request_state: &'a str,
}

#[derive(Deserialize)]
struct InputResponses<'a> {
    #[serde(borrow)]
    person: Answer<'a>,
}

#[derive(Deserialize)]
struct Answer<'a> {
    action: &'a str,
    content: Person<'a>,
}

#[derive(Deserialize)]
struct Person<'a> {
    name: &'a str,
}

#[derive(Default, Deserialize)]
struct Meta<'a> {
    #[serde(borrow, rename = "progressToken")]
    progress_token: Option<&'a RawValue>,
}

/// The arguments of all the tools, so that they can be decoded before the tool is known.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments {
    a: i64,
    b: i64,
    count: u32,
    text: String,
    rows: Vec<Row>,
}

/// What stands around each message.
pub struct Framing {
    open: &'static str,
    close: &'static str,
}

impl Framing {
    pub const LINE: Self = Self { open: "", close: "\n" };
    pub const EVENT: Self = Self { open: "data: ", close: "\n\n" };
}

impl Message<'_> {
    /// The token, if the call is one that reports progress.
    pub fn progress_token(&self) -> Option<&RawValue> {
        self.params.meta.progress_token.filter(|_| self.params.name == "steps")
    }

    pub fn answer(self, Framing { open, close }: Framing, out: &mut Vec<u8>) -> Result<()> {
        let Some(id) = self.id else { return Ok(()) };
        if let Some(token) = self.progress_token() {
            let total = self.params.arguments.count;
            for step in 1..=total {
                write!(
                    out,
                    r#"{open}{{"jsonrpc":"2.0","method":"notifications/progress","params":{{"progressToken":{token},"progress":{step},"total":{total}}}}}{close}"#
                )?;
            }
        }
        write!(out, r#"{open}{{"jsonrpc":"2.0","id":{id},"#)?;
        match self.method {
            "tools/call"
                if self.params.name == "confirm" && self.params.input_responses.is_none() =>
            {
                ask(out)?
            }
            "tools/call" => call(self.params, out)?,
            "tools/list" => write!(out, r#"{COMPLETE},{CACHING},"tools":{}"#, *TOOLS)?,
            "server/discover" => write!(
                out,
                r#"{COMPLETE},{CACHING},{CAPABILITIES},"supportedVersions":["2026-07-28"],"_meta":{{"io.modelcontextprotocol/serverInfo":{INFO}}}"#
            )?,
            "initialize" => write!(
                out,
                r#"{COMPLETE},{CAPABILITIES},"protocolVersion":"2025-11-25","serverInfo":{INFO}"#
            )?,
            // Some gateways ask for lists that the capabilities do not offer.
            _ => write!(out, r#""error":{{"code":-32601,"message":"Method not found""#)?,
        }
        Ok(write!(out, "}}}}{close}")?)
    }
}

/// The first round of `confirm`. The floor asks only in the way of 2026-07-28.
fn ask(out: &mut Vec<u8>) -> Result<()> {
    fixture::count_call();
    Ok(write!(
        out,
        r#""result":{{"resultType":"input_required","requestState":"{REQUEST_STATE}","inputRequests":{{"person":{{"method":"elicitation/create","params":{{"mode":"form","message":"{QUESTION}","requestedSchema":{PERSON_SCHEMA}}}}}}}"#
    )?)
}

fn call(params: Params, out: &mut Vec<u8>) -> Result<()> {
    let Params { name, arguments, input_responses, request_state, .. } = params;
    write!(out, "{COMPLETE},")?;
    let text = match name {
        "add" => (arguments.a + arguments.b).to_string(),
        "echo" => arguments.text,
        "steps" => "done".to_owned(),
        "total" => Rows { rows: arguments.rows }.total().to_string(),
        "rows" => {
            let rows = serde_json::to_string(&Rows::first(arguments.count))?;
            write!(out, r#""structuredContent":{rows},"#)?;
            rows
        }
        "confirm" if let Some(InputResponses { person }) = input_responses => {
            ensure!(person.action == "accept" && request_state == REQUEST_STATE, "a wrong retry");
            fixture::greeting(person.content.name)
        }
        _ => bail!("the floor has no tool {name}"),
    };
    out.reserve(text.len() + text.len() / 4);
    out.extend_from_slice(br#""content":[{"type":"text","text":"#);
    serde_json::to_writer(&mut *out, &text)?;
    out.extend_from_slice(b"}]");
    Ok(())
}

const COMPLETE: &str = r#""result":{"resultType":"complete""#;
const CACHING: &str = r#""ttlMs":0,"cacheScope":"public""#;
const CAPABILITIES: &str = r#""capabilities":{"tools":{}}"#;
const INFO: &str = r#"{"name":"floor","version":"1.0.0"}"#;
const PERSON_SCHEMA: &str =
    r#"{"type":"object","properties":{"name":{"type":"string"}},"required":["name"]}"#;
/// As long as a random handle would be.
const REQUEST_STATE: &str = "0123456789abcdef0123456789abcdef";

static TOOLS: LazyLock<String> = LazyLock::new(|| {
    let schema = schemars::schema_for!(Rows);
    let fillers = (0..FILLERS).map(|index| {
        json!({"name": format!("filler_{index}"), "description": FILLER_DESCRIPTION, "inputSchema": schema})
    });
    let add = json!({"name": "add", "inputSchema": schemars::schema_for!(fixture::Pair)});
    serde_json::Value::from_iter(fillers.chain([add])).to_string()
});
