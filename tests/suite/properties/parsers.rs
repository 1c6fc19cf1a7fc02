//! The laws, on inputs that are made to reach deep into each parser.

use proptest::array::uniform3;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::json;
use tandem_mcp_core::rpc::Frame;

use super::inputs::{maybe_quoted, number, object, text, value};
use super::laws::lines::{self, Line};
use super::laws::templates::{self, Expression};
use super::laws::{arguments, frames, mirror};
use super::seeded;

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn a_frame_holds_what_serde_json_reads(message in message(), at: Index, byte: u8) {
        Frame::decode(message.clone().into(), 128).unwrap();
        let mut bytes = message.into_bytes();
        frames::agrees_with_serde_json(&bytes);
        frames::ends_show_no_other_id(&bytes);
        *at.get_mut(&mut bytes) = byte;
        frames::agrees_with_serde_json(&bytes);
    }

    #[test]
    fn lines_may_be_split_at_any_byte(
        lines in vec(line(), 0..6),
        limit in 0..2000_u16,
        sizes in vec(prop_oneof![1..4_u16, 1..2000_u16], 1..4),
    ) {
        lines::splits_change_nothing(&lines, limit, &sizes);
    }

    #[test]
    fn a_header_mirrors_any_argument(text in text(), other in text(), argument in value()) {
        mirror::a_header_says_one_text(&text, other.as_bytes());
        let schema = json!({"properties": {"a": {"type": "string", "x-mcp-header": "A"}}});
        mirror::both_ends_agree(&schema.to_string(), &json!({"a": argument}).to_string());
    }

    #[test]
    fn conversion_never_changes_a_value(arguments in fields()) {
        arguments::no_value_changes(&arguments);
    }

    #[test]
    fn an_integer_is_taken_in_any_spelling(
        int in maybe_quoted("-?[1-9][0-9]{0,12}(\\.0{1,20})?(e[01])?"),
        big in maybe_quoted(any::<u64>().prop_map(|big| big.to_string())),
    ) {
        assert_eq!(arguments::no_value_changes(&object(vec![("int", int), ("big", big)])), 2);
    }

    #[test]
    fn a_template_matches_its_expansions(expressions in uniform3(expression()), fenced: bool) {
        templates::expansions_match(&expressions, fenced);
    }
}

proptest! {
    #![proptest_config(seeded(8))]

    /// A matcher that took quadratic time would not end.
    #[test]
    fn a_long_uri_is_settled(operators in uniform3("[+./;]?"), unit in "[a./;]{1,3}") {
        let [a, b, c] = operators;
        let template = format!("x://{{{a}a}}{{{b}b*}}{{{c}c}}");
        let uri = format!("x://{}", unit.repeat(100_000 / unit.len()));
        assert_eq!(templates::read(&format!("{template}!"), &uri), None);
        templates::read(&template, &uri);
    }
}

fn message() -> impl Strategy<Value = String> {
    let id = prop_oneof![number(), text().prop_map(|id| json!(id).to_string())];
    (id, text(), value(), 0..4).prop_flat_map(|(id, method, value, kind)| {
        let payload = json!({"_meta": {"id": value}, "id": 7});
        let (id, method) = (("id", id), ("method", json!(method).to_string()));
        let mut members = match kind {
            0 => vec![id, method, ("params", format!("{payload:#}"))],
            1 => vec![method, ("params", payload.to_string())],
            2 => vec![id, ("result", payload.to_string())],
            _ => vec![id, ("error", json!({"code": -1, "message": "", "data": value}).to_string())],
        };
        members.extend([(r"json\u0072pc", r#""2.0""#.into()), (r#"other \"id"#, "8".into())]);
        Just(members).prop_shuffle().prop_map(object)
    })
}

fn line() -> impl Strategy<Value = Line> {
    let length = || prop_oneof![0..4_u16, 0..4000_u16];
    let ping = |(padding, id_last, ends_in_cr)| Line::Ping { padding, id_last, ends_in_cr };
    let noise = |(bytes, spaces)| Line::Noise { bytes, spaces };
    prop_oneof![
        (length(), any::<bool>(), any::<bool>()).prop_map(ping),
        (vec(any::<u8>(), 0..8), length()).prop_map(noise),
    ]
}

/// Mostly values that suit their fields, in any spelling.
fn fields() -> impl Strategy<Value = String> {
    let map = vec((select(&["a", "b"][..]), maybe_quoted(number())), 0..3).prop_map(object);
    let member = prop_oneof![
        4 => (select(&["int", "big", "real", "either", "other"][..]), maybe_quoted(number())),
        2 => (Just("flag"), maybe_quoted("true|false")),
        1 => (Just("text"), text().prop_map(|text| json!(text).to_string())),
        1 => (Just("map"), maybe_quoted(map)),
        1 => (select(arguments::FIELDS), value().prop_map(|value| value.to_string())),
    ];
    let member = member.prop_recursive(2, 6, 2, |member| {
        let list = vec(maybe_quoted(vec(member, 0..3).prop_map(object)), 0..3);
        (Just("list"), maybe_quoted(list.prop_map(|items| format!("[{}]", items.join(",")))))
    });
    vec(member, 1..3).prop_map(object)
}

fn expression() -> impl Strategy<Value = Expression> {
    (any::<u8>(), any::<bool>(), vec(text(), 1..3))
        .prop_map(|(operator, is_list, values)| Expression { operator, is_list, values })
}
