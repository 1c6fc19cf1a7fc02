//! Writing JSON objects and outgoing messages.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tandem_mcp_core::protocol::{Progress, ProgressToken};
use tandem_mcp_core::rpc::Message;
use tandem_mcp_core::{RawJson, Revision};

#[test]
fn text_of_any_length_reads_back_the_same() {
    for tail in ["\"", "\\", "\n", "\u{0}", "é", "😀", "\u{2028}"] {
        for length in (0..70).chain(2040..2056).chain(4090..4100) {
            let text = format!("{}{}", "a".repeat(length), tail.repeat(1500));
            let message = Message::result(&1.into(), |result| _ = result.text("text", &text));
            let read: Value = serde_json::from_slice(&message).unwrap();
            assert_eq!(read["result"]["text"], text);
        }
    }
}

#[test]
fn a_message_is_one_line_for_every_reader() {
    let raw = RawJson::parse("{\r\n \"a\": \"\u{85}é\u{2028}©\u{2029}…\"\n}").unwrap();
    let message = Message::result(&1.into(), |result| _ = result.splice(&raw));
    assert_eq!(
        str::from_utf8(&message).unwrap(),
        r#"{"jsonrpc":"2.0","id":1,"result":{"a": "\u0085é\u2028©\u2029…"}}"#
    );
}

#[test]
fn members_of_empty_and_full_objects_join_in_any_order() {
    let empty = json!({});
    let one = json!({"a": 1});
    let object = RawJson::object(|object| {
        object.flatten(&empty).splice(&RawJson::EMPTY_OBJECT).flatten(&one).flatten(&empty);
        object.flatten(&json!({"b": 2})).splice(&json!({"c": 3}).into());
    });
    assert_eq!(object.get(), r#"{"a":1,"b":2,"c":3}"#);
}

#[test]
fn progress_passes_on_with_its_unknown_fields_under_the_new_token() {
    let progress: Progress =
        serde_json::from_str(r#"{"progressToken":"theirs","progress":1,"eta":5}"#).unwrap();
    let message = progress.to_message(&ProgressToken(7.into()), Revision::LATEST);
    assert!(message.ends_with(br#""params":{"progressToken":7,"progress":1,"eta":5}}"#));
}

#[test]
fn a_long_message_is_one_line_too() {
    let padding = "a".repeat(2000);
    let raw =
        RawJson::parse(&format!("{{\r\"{padding}\":\n\"\u{85}©\u{2028}…\u{2029}\"}}")).unwrap();
    let message = Message::result(&1.into(), |result| _ = result.splice(&raw));
    assert!(message.ends_with(r#"a":"\u0085©\u2028…\u2029"}}"#.as_bytes()));
    assert!(!message.contains(&b'\r'));
}

#[test]
fn a_payload_is_encoded_as_serde_json_encodes_it() {
    fn check(value: impl serde::Serialize) {
        let text =
            |encoded: serde_json::Result<RawJson>| encoded.map_err(|error| error.to_string());
        assert_eq!(text(RawJson::encode_payload(&value)), text(RawJson::encode(&value)));
    }
    #[derive(serde::Serialize)]
    struct Holder {
        raw: RawJson,
    }
    check((0.1_f32, 1e21, -0.0, f64::NAN, u128::MAX, "é\"\n\u{1}\u{7f}".repeat(100)));
    check(json!({"a": [1, 2.5, null], "$serde_json::private::RawValue": "1"}));
    check(Holder { raw: RawJson::parse("[1.0, 2]").unwrap() });
    check(BTreeMap::from([(1, true)]));
    check(BTreeMap::from([((1, 2), "a key that is no string")]));
}
