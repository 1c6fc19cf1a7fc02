//! Random text and JSON, rich in what parsers get wrong.

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::Value;

pub(crate) fn text() -> impl Strategy<Value = String> {
    let odd = "\"\\/{}[],:%?#&;=.+ \t\r\n\0\u{7f}\u{85}\u{2028}\u{2029}\u{feff}é世😀";
    let odd = select(odd.chars().collect::<Vec<_>>());
    vec(prop_oneof![odd, proptest::char::range('0', 'z'), any::<char>()], 0..12)
        .prop_map(String::from_iter)
}

pub(super) fn value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<u64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        text().prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(Value::from),
            btree_map(text(), inner, 0..3).prop_map(Value::from_iter),
        ]
    })
}

/// The text of a number, often one that a float cannot hold.
pub(super) fn number() -> impl Strategy<Value = String> {
    prop_oneof![
        "-?(0|[1-9][0-9]{0,8})(\\.0{1,3})?",
        "-?[1-9][0-9]{14,24}(\\.0)?",
        "[0-9]\\.(0{15,20}[1-9]|9{15,20}|[0-9]{1,3})",
        "[1-9](\\.[0-9])?[eE][+-]?([0-9]{1,2}|400)",
    ]
}

/// The text of an object that has these members, in this order.
pub(super) fn object(members: Vec<(impl std::fmt::Display, String)>) -> String {
    let members: Vec<_> = members.iter().map(|(key, json)| format!(r#""{key}": {json}"#)).collect();
    format!("{{{}}}", members.join(","))
}

/// The same JSON, or a string that holds it.
pub(super) fn maybe_quoted(json: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
    (json, any::<bool>())
        .prop_map(|(json, quoted)| if quoted { Value::from(json).to_string() } else { json })
}
