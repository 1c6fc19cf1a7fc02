use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tandem_mcp::prelude::*;
use tandem_mcp::{RawJson, RawObject};

use super::serving::reply;

pub(crate) const FIELDS: &[&str] = &["int", "big", "real", "flag", "text", "list", "map", "either"];

#[derive(Deserialize, Serialize, JsonSchema)]
struct Fields {
    int: Option<i64>,
    big: Option<u128>,
    real: Option<f64>,
    flag: Option<bool>,
    text: Option<String>,
    list: Option<Vec<Fields>>,
    map: Option<BTreeMap<String, i32>>,
    either: Option<Either>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(untagged)]
enum Either {
    Count(u64),
    Flags(Vec<bool>),
}

/// Its tools answer with the arguments that they were given.
static SERVER: LazyLock<Server> = LazyLock::new(|| {
    let typed = |Args(all): Args<Fields>| async move { serde_json::to_string(&all).unwrap() };
    let raw = |request: CallToolRequest| async { request.arguments.unwrap().to_string() };
    let schema = json!({"type": "object", "properties": {
        "int": {"type": "integer"},
        "real": {"type": "number"},
        "flag": {"type": "boolean"},
        "text": {"type": "string"},
        "list": {"type": "array", "items": {"$ref": "#"}},
        "map": {"type": "object", "additionalProperties": {"type": "integer"}},
    }});
    let server = Server::builder("arguments", "1").with(Tool::new("typed").handler(typed));
    server.with(Tool::new("raw").input_schema(schema).handler(raw)).build().unwrap()
});

/// Arguments are refused, or reach the handler with the values that were sent. Gives the count of
/// the tools that took them.
pub(crate) fn no_value_changes(arguments: &str) -> usize {
    let Some(sent) = RawJson::parse(arguments).ok().filter(RawJson::is_object) else { return 0 };
    let takes = |tool: &&str| {
        let reply = reply(&SERVER, "tools/call", &format!(r#""name":"{tool}","arguments":{sent}"#));
        assert_ne!(reply["error"]["code"], -32603, "{reply}");
        let result = &reply["result"];
        let seen = result["content"][0]["text"].as_str().filter(|_| result["isError"] != true);
        let is_raw = *tool == "raw";
        seen.inspect(|seen| assert!(same(sent.get(), seen, is_raw), "{sent} became {seen}"))
            .is_some()
    };
    ["typed", "raw"].into_iter().filter(takes).count()
}

/// Compares texts, since a tree would round numbers and drop repeated keys.
fn same(sent: &str, seen: &str, is_raw: bool) -> bool {
    let text = |json| serde_json::from_str::<String>(json).ok();
    match (sent.as_bytes()[0], seen.as_bytes()[0]) {
        (b'"', b'"') => text(sent) == text(seen),
        (b'"', _) => text(sent).is_some_and(|inner| same(inner.trim(), seen, is_raw)),
        (b'[', b'[') => {
            let items = |json| serde_json::from_str::<Vec<&RawValue>>(json).unwrap();
            let (sent, seen) = (items(sent), items(seen));
            sent.len() == seen.len()
                && sent.iter().zip(seen).all(|(sent, seen)| same(sent.get(), seen.get(), is_raw))
        }
        (b'{', b'{') => same_members(sent, seen, is_raw),
        (b'-' | b'0'..=b'9', b'-' | b'0'..=b'9') => {
            let is_integer = |number: &str| !number.contains(['.', 'e', 'E']);
            let must_be_exact = is_integer(seen) || is_raw && is_integer(sent);
            sent.parse::<f64>() == seen.parse() && (!must_be_exact || digits(sent) == digits(seen))
        }
        _ => sent == seen,
    }
}

fn same_members(sent: &str, seen: &str, is_raw: bool) -> bool {
    let members = |json| RawObject::split(RawJson::parse(json).unwrap());
    // Of two equal keys in a map, serde keeps the last.
    let (Ok(sent), Ok(seen)) = (members(sent), members(seen)) else { return !is_raw };
    let is_kept = |(key, sent): (&str, &str)| match seen.get(key) {
        Some(seen) => same(sent, seen, is_raw),
        None => matches!(sent, "null" | r#""""#) || !is_raw && !FIELDS.contains(&key),
    };
    sent.iter().all(is_kept) && seen.iter().all(|(key, it)| it == "null" || sent.get(key).is_some())
}

fn digits(number: &str) -> String {
    let mantissa = number.split(['e', 'E']).next().unwrap();
    mantissa.replace(['-', '.'], "").trim_matches('0').to_owned()
}
