//! The scan of a message decodes its long strings. Nothing but the speed may show that.

use std::collections::BTreeMap;
use std::fmt::Debug;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};
use tandem_mcp_core::rpc::{BadFrame, Frame, Request};
use tandem_mcp_core::{RawJson, RpcError};

/// Strings without their quotes, on both sides of the length at which a string counts as long.
fn spellings() -> Vec<String> {
    let pieces = ["a", r#"line \"one\"\n\\"#, "世界", r"\u4e16\n", r"\ud83d\ude00", "[long text]"];
    let mut all = Vec::new();
    for piece in pieces {
        all.extend([1, 100, 2000].map(|count| piece.repeat(count)));
        // The start of a string decides which library reads it.
        all.extend((500..=514).map(|length| "a".repeat(length) + piece));
        all.push("é".repeat(300) + piece);
    }
    all
}

fn call(arguments: &str) -> String {
    format!(
        r#"{{"params":{{"name":"t","arguments": {arguments} ,"after":1}},"jsonrpc":"2.0","id":1,"method":"tools/call"}}"#
    )
}

fn decode(text: String) -> Result<Frame, BadFrame> {
    Frame::decode(text.into(), 128)
}

fn request(arguments: &str) -> Request {
    let Ok(Frame::Request(request)) = decode(call(arguments)) else { panic!("{arguments}") };
    request
}

#[derive(Debug, Deserialize, PartialEq)]
struct Params<T> {
    arguments: T,
    after: u8,
}

/// Checks each spelling in place of each `@` in `template`.
fn assert_reads_as_serde_json_does<T: DeserializeOwned + PartialEq + Debug>(template: &str) {
    for spelling in spellings() {
        let arguments = template.replace('@', &spelling);
        let expected = serde_json::from_str::<T>(&arguments).ok();
        let expected = expected.map(|arguments| Params { arguments, after: 1 });
        let params = request(&arguments).params;
        assert_eq!(params.get("arguments"), Some(&*arguments));
        assert_eq!(params.decode_owned().ok(), expected);
        assert_eq!(params.decode_owned().ok(), expected, "a second reader gets another value");
    }
}

#[test]
fn long_strings_reach_a_tree_at_any_depth() {
    assert_reads_as_serde_json_does::<Value>(r#""@""#);
    assert_reads_as_serde_json_does::<Value>(
        r#"{"@":["@",{"a":"x","b":"@"},[["@"]],2.5],"c":null}"#,
    );
}

#[test]
fn long_strings_reach_every_kind_of_typed_value() {
    #[derive(Debug, Deserialize, PartialEq)]
    struct Newtype(String);
    #[derive(Debug, Deserialize, PartialEq)]
    enum Variant {
        Newtype(Newtype),
        Tuple(u8, Option<String>),
        Struct { text: Box<str> },
    }
    #[derive(Debug, Deserialize, PartialEq)]
    #[serde(tag = "type")]
    enum Tagged {
        Text { text: String },
    }
    #[derive(Debug, Deserialize, PartialEq)]
    #[serde(field_identifier)]
    enum Identifier {
        Other(String),
    }
    let variants = r#"[{"Newtype":"@"},{"Tuple":[1,"@"]},{"Struct":{"skipped":"@","text":"@"}}]"#;
    assert_reads_as_serde_json_does::<Vec<Variant>>(variants);
    assert_reads_as_serde_json_does::<Tagged>(r#"{"text":"@","type":"Text"}"#);
    assert_reads_as_serde_json_does::<(Identifier, std::ffi::CString)>(r#"["@","@"]"#);
    assert_reads_as_serde_json_does::<char>(r#""@""#);
    assert_reads_as_serde_json_does::<u8>(r#""@""#);
}

#[test]
fn a_raw_value_keeps_the_spelling_of_its_long_strings() {
    assert_reads_as_serde_json_does::<BTreeMap<String, RawJson>>(
        r#"{"a":"@","b":["@", {"c":"@"}],"d":7,"e":"short"}"#,
    );
}

#[test]
fn a_long_string_without_escapes_can_still_be_borrowed() {
    #[derive(Debug, PartialEq)]
    struct Length(usize);
    impl<'de> Deserialize<'de> for Length {
        fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
            <&str>::deserialize(from).map(|text| Self(text.len()))
        }
    }
    assert_reads_as_serde_json_does::<Length>(r#""@""#);
}

#[test]
fn each_request_of_a_batch_gets_its_own_long_strings() {
    let texts = ["first\n".repeat(200), "short".to_owned(), "third\n".repeat(300)];
    let calls = texts.each_ref().map(|text| call(&json!(text).to_string()));
    let Ok(Frame::Batch(frames)) = decode(format!("[{}]", calls.join(","))) else { panic!() };
    assert_eq!(frames.len(), 3);
    for (frame, text) in frames.into_iter().zip(texts) {
        let Ok(Frame::Request(request)) = frame else { panic!() };
        assert_eq!(request.params.decode_owned::<Params<String>>().unwrap().arguments, text);
    }
}

#[test]
fn a_member_with_long_strings_can_be_removed_before_the_rest_is_decoded() {
    let params = request(&json!("text\n".repeat(200)).to_string()).params.without("arguments");
    assert_eq!(params.decode_owned::<Value>().unwrap(), json!({"name": "t", "after": 1}));
}

#[test]
fn a_mistake_in_a_long_string_is_a_parse_error() {
    for start in ["a".repeat(600), r"\u4e16".repeat(200), "世".repeat(200)] {
        for mistake in [r"\x", r"\u12", r"\ud83d", r"\ude00", "\n", "\u{1}"] {
            let arguments = format!(r#"{{"text":"{start}{mistake} and more"}}"#);
            let in_payload = call(&arguments);
            let elsewhere = in_payload.replace("arguments", "other");
            for message in [in_payload, elsewhere] {
                assert_eq!(decode(message).unwrap_err().error.code, RpcError::PARSE_ERROR);
            }
        }
    }
}

#[test]
fn a_mistake_after_a_long_string_is_reported_at_its_place_in_the_message() {
    let message = call(&format!(r#"["{}", ?]"#, "a".repeat(600)));
    let place = format!("index {}", message.find('?').unwrap());
    let problem = decode(message).unwrap_err().error.message;
    assert!(problem.contains(&place), "{problem}");
}
