//! Tests of both paths, through the decoder of a derived schema.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use schemars::{JsonSchema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};
use tandem_mcp_core::RawJson;

use super::{Decoder, TypeProbe};
use crate::schema::{Checks, Derived, Purpose, encode};

fn decoder<T: JsonSchema + DeserializeOwned + 'static>() -> Decoder {
    let probe = TypeProbe::of::<T>();
    let derived = Derived::new(Purpose::Input, &SchemaGenerator::subschema_for::<T>).refine(&probe);
    Decoder::derived(encode(derived.root, &[]), derived.checks, probe).unwrap()
}

fn decode<T: JsonSchema + DeserializeOwned + 'static>(json: Value) -> Result<T, String> {
    decoder::<T>().decode(&json.into())
}

fn text<T: JsonSchema + DeserializeOwned + 'static>(json: &str) -> Result<T, String> {
    decoder::<T>().decode(&RawJson::parse(json).unwrap())
}

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
struct One<T> {
    x: T,
}

fn field<T: JsonSchema + DeserializeOwned + 'static>(x: Value) -> Result<T, String> {
    decode::<One<T>>(json!({"x": x})).map(|one| one.x)
}

#[derive(Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Search {
    max_depth: Option<u8>,
    #[serde(default)]
    exact: bool,
    note: Option<String>,
}

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Unit {
    Celsius,
    Kelvin,
}

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(tag = "kind")]
enum Shape {
    Circle { radius: u8 },
    Query(Search),
}

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
enum Expression {
    Number(i32),
    Sum(Vec<Expression>),
}

#[test]
fn well_formed_input_is_read_once_and_not_validated() {
    let decoder = decoder::<One<Vec<(Search, Unit, BTreeMap<u32, Expression>)>>>();
    let json = json!({"x": [[{"maxDepth": 1}, "kelvin", {"7": {"Sum": [{"Number": 1}]}}]]});
    decoder.decode::<One<Vec<(Search, Unit, BTreeMap<u32, Expression>)>>>(&json.into()).unwrap();
    assert!(decoder.rules.get().is_none());
}

#[test]
fn each_text_is_decoded_only_once() {
    let runs = |json: Value| {
        let runs = Cell::new(0);
        _ = decoder::<Search>().decode_with(&json.into(), |text, tracker| {
            runs.set(runs.get() + 1);
            tracker.read::<Search>(text)
        });
        runs.get()
    };
    assert_eq!(runs(json!({"maxDepth": 1})), 1);
    assert_eq!(runs(json!({"maxDepth": 1, "toolCallId": "a"})), 1);
    assert_eq!(runs(json!({"maxDepth": true})), 1);
    // These are the text as it was sent, and the coerced text.
    assert_eq!(runs(json!({"maxDepth": "1"})), 2);
}

#[test]
fn values_are_coerced_where_nothing_is_lost() {
    assert_eq!(field(json!("10")), Ok(10));
    assert_eq!(field(json!(30.0)), Ok(30));
    assert_eq!(field(json!("30.0")), Ok(30));
    assert_eq!(field(json!("0.5")), Ok(0.5));
    assert_eq!(field(json!("true")), Ok(true));
    assert_eq!(field(json!("9007199254740993")), Ok(9_007_199_254_740_993_i64));
    assert_eq!(field(json!(u64::MAX.to_string())), Ok(u64::MAX));
}

#[test]
fn coercion_reaches_any_depth() {
    assert_eq!(field(json!(r#"[["1", 2.0], "[3]"]"#)), Ok(vec![vec![1, 2], vec![3]]));
    assert_eq!(field(json!({"1": "2"})), Ok(BTreeMap::from([(1, 2)])));
    assert_eq!(field(json!(["1", "2"])), Ok((1, "2".to_owned())));
    assert_eq!(field(json!([null, "1"])), Ok(vec![None, Some(1)]));
    assert_eq!(field(json!({"kind": "Circle", "radius": "3"})), Ok(Shape::Circle { radius: 3 }));
    assert_eq!(
        field(json!({"Sum": [r#"{"Number": "1"}"#]})),
        Ok(Expression::Sum(vec![Expression::Number(1)]))
    );
}

#[test]
fn text_stays_text() {
    let mixed = json!(["123", "[1]", "4"]);
    assert_eq!(field(mixed), Ok(("123".to_owned(), json!("[1]"), 4)));
}

#[test]
fn a_lossy_coercion_is_refused() {
    assert_eq!(field::<i64>(json!(0.5)).unwrap_err(), "`x` must be an integer");
    assert_eq!(field::<i64>(json!(9007199254740993.0)).unwrap_err(), "`x` must be an integer");
    assert_eq!(field::<i64>(json!("007")).unwrap_err(), "`x` must be an integer");
    assert_eq!(field::<String>(json!(1.10)).unwrap_err(), "`x` must be a string, not a number");
    assert_eq!(field::<bool>(json!(1)).unwrap_err(), "`x` must be true or false");
    assert_eq!(
        field::<One<u8>>(json!([1])).unwrap_err(),
        "`x` must be an object with `x`, not an array"
    );
}

#[test]
fn blanks_count_as_absent_unless_they_are_values() {
    let blanks = json!({"maxDepth": "", "exact": null, "note": ""});
    assert_eq!(decode(blanks), Ok(Search { note: Some(String::new()), ..Search::default() }));
    assert_eq!(field::<i64>(Value::Null).unwrap_err(), "`x` must be an integer, not null");
}

#[test]
fn null_means_the_default_of_an_option_too() {
    #[derive(Deserialize, JsonSchema)]
    struct Page {
        #[serde(default = "ten")]
        size: Option<u8>,
    }
    fn ten() -> Option<u8> {
        Some(10)
    }
    assert_eq!(decode::<Page>(json!({"size": null})).unwrap().size, Some(10));
}

#[test]
fn an_unknown_key_is_ignored_unless_denied() {
    #[derive(Debug, Deserialize, JsonSchema)]
    #[serde(deny_unknown_fields)]
    struct Closed {
        _a: Option<u8>,
    }
    assert_eq!(decode(json!({"toolCallId": "1"})), Ok(Search::default()));
    let refusal = decode::<Closed>(json!({"toolCallId": "1"})).unwrap_err();
    assert_eq!(refusal, "`toolCallId` is unknown: the fields are `_a`");
}

#[test]
fn a_respelled_key_is_never_dropped() {
    #[derive(Debug, Deserialize, JsonSchema)]
    struct Flat {
        #[serde(flatten)]
        _search: Search,
    }
    let wrong = json!({"kind": "Query", "max_depth": 2});
    let advice = |path: &str| format!("`{path}` is unknown: write `maxDepth`");
    assert_eq!(decode::<Search>(wrong.clone()).unwrap_err(), advice("max_depth"));
    assert_eq!(decode::<Flat>(wrong.clone()).unwrap_err(), advice("max_depth"));
    assert_eq!(field::<Shape>(wrong.clone()).unwrap_err(), advice("x.max_depth"));
    assert_eq!(field::<Vec<Search>>(json!([{}, wrong])).unwrap_err(), advice("x[1].max_depth"));
}

#[test]
fn an_alias_holds_on_the_slow_path_too() {
    #[derive(Deserialize, JsonSchema)]
    struct Aliased {
        #[serde(alias = "old")]
        new: u8,
        count: u8,
    }
    let aliased = decode::<Aliased>(json!({"old": 1, "count": "2", "toolCallId": "a"})).unwrap();
    assert_eq!((aliased.new, aliased.count), (1, 2));
}

#[test]
fn a_refusal_has_the_path_and_what_belongs_there() {
    assert_eq!(
        field::<Vec<One<Unit>>>(json!([{"x": "C"}, {}])).unwrap_err(),
        r#"`x[0].x` must be one of "celsius", "kelvin"; `x[1].x` is missing: expected one of "celsius", "kelvin""#
    );
    assert_eq!(
        field::<Shape>(json!({"kind": "Circle", "radius": 300})).unwrap_err(),
        "`x.radius` must be an integer of at least 0 and at most 255"
    );
    assert_eq!(
        field::<Shape>(json!({"kind": "Square"})).unwrap_err(),
        r#"`x` must be an object with `kind`: "Circle" and `radius`, or an object with `kind`: "Query""#
    );
    assert_eq!(
        field::<Vec<One<Ipv4Addr>>>(json!([{"x": "10.0.0.1"}, {"a": 1, "x": "home"}])).unwrap_err(),
        r#"`x[1].x` must be an IPv4 address such as "192.0.2.1" (invalid IPv4 address syntax)"#
    );
}

#[test]
fn limits_that_the_type_cannot_express_are_enforced() {
    #[derive(Debug, Deserialize, JsonSchema)]
    struct Limited {
        #[schemars(range(min = 1, max = 5))]
        _stars: Option<u8>,
        #[schemars(length(max = 2))]
        _code: Option<String>,
        #[schemars(extend("enum" = ["a", "b"]))]
        _mode: Option<String>,
    }
    let refusal = |json| field::<Vec<Limited>>(json!([json])).unwrap_err();
    field::<Vec<Limited>>(json!([{"_stars": "5", "_code": "éé", "_mode": "a"}])).unwrap();
    assert_eq!(
        refusal(json!({"_stars": 6})),
        "`x[0]._stars` must be an integer of at least 1 and at most 5"
    );
    assert_eq!(
        refusal(json!({"_code": "abc"})),
        "`x[0]._code` must be a string of at most 2 characters"
    );
    assert_eq!(refusal(json!({"_mode": "c"})), r#"`x[0]._mode` must be one of "a", "b""#);
}

#[test]
fn a_repeated_key_is_refused() {
    for twice in [r#"{"x": {"x": 1}, "x": {"x": 2}}"#, r#"{"x": {"x": 1, "\u0078": 2}}"#] {
        assert!(text::<One<One<u8>>>(twice).unwrap_err().contains("`x` is repeated"));
    }
    field::<One<u8>>(json!(r#"{"x": 1, "x": 2}"#)).unwrap_err();
}

#[test]
fn an_object_never_passes_for_the_json_that_it_holds() {
    let marked = r#"{"$serde_json::private::RawValue": "1"}"#;
    assert_eq!(field::<u8>(json!(marked)).unwrap_err(), field::<u8>(json!("{}")).unwrap_err());
}

#[test]
fn no_number_is_rounded_on_the_way() {
    for number in ["0.99999999999999999999", "123456789012345.001", "1e-400"] {
        let refusal = text::<One<i64>>(&format!(r#"{{"x": {number}}}"#)).unwrap_err();
        assert_eq!(refusal, "`x` must be an integer");
        assert_eq!(field::<i64>(json!(number)).unwrap_err(), "`x` must be an integer");
    }
    assert_eq!(field(json!(u128::MAX.to_string())), Ok(u128::MAX));
}

#[test]
fn what_needs_no_coercion_stays_as_it_was_sent() {
    let coerced = |json: &str| {
        let json = RawJson::parse(json).unwrap();
        let decoded =
            decoder::<Search>().decode_with(&json, |text, _| serde_json::from_str::<Search>(text));
        decoded.unwrap().coerced.unwrap().to_string()
    };
    let others = r#""z": [18446744073709551617, 0.10000000000000001, 1e300, -0.0, "\u0078"]"#;
    assert_eq!(
        coerced(&format!(r#"{{{others}, "maxDepth": "1"}}"#)),
        format!(r#"{{{others}, "maxDepth": 1}}"#)
    );
    assert_eq!(coerced(r#"{ "maxDepth": "" , "exact": null }"#), "{ }");
    assert_eq!(coerced(r#"{"note": ",", "maxDepth": "", "exact": null}"#), r#"{"note": ","}"#);
    assert_eq!(coerced(r#"{"exact": null,"a": 1,"maxDepth": "","b": 2}"#), r#"{"a": 1,"b": 2}"#);
}

#[test]
fn equal_items_are_found_in_any_spelling() {
    #[derive(Debug, Deserialize, JsonSchema)]
    struct Unique {
        #[schemars(extend("uniqueItems" = true))]
        _x: Vec<Value>,
    }
    let unique = |items: &str| text::<Unique>(&format!(r#"{{"_x": [{items}]}}"#));
    for twice in [r#""a", 1, "\u0061""#, "10, 1e1", r#"{"a": 1, "b": []}, {"b":[], "a":1}"#] {
        assert_eq!(unique(twice).unwrap_err(), "`_x` must be an array without duplicates");
    }
    unique(r#"1, "1", [1], 18446744073709551616, 18446744073709551617"#).unwrap();
}

#[test]
fn ambiguous_unions_cannot_multiply_the_work() {
    #[derive(Deserialize, JsonSchema)]
    #[serde(untagged)]
    #[expect(dead_code)]
    enum Either {
        Left(Vec<Either>),
        Right(Vec<Either>),
    }
    let nested = (0..60).fold(json!(true), |inner, _| json!([inner]));
    let refusal = decoder::<One<Either>>().decode::<One<u8>>(&json!({"x": nested}).into());
    assert!(refusal.unwrap_err().contains("nested too deeply"));
}

#[test]
fn the_deepest_legal_input_is_coerced() {
    let deep = (0..62).fold(json!({"Number": "1"}), |inner, _| json!({"Sum": [inner]}));
    let expected = (0..62).fold(Expression::Number(1), |inner, _| Expression::Sum(vec![inner]));
    assert_eq!(field(deep), Ok(expected));
}

#[test]
fn strings_within_strings_cannot_nest_without_end() {
    let nest = |inner| (0..60).fold(inner, |inner, _| json!({"Sum": [inner]})).to_string().into();
    let deep = (0..5).fold(json!({"Number": 1}), |inner, _| nest(inner));
    assert!(field::<Expression>(deep).unwrap_err().contains("nested too deeply"));
}

#[test]
fn a_refusal_stays_short() {
    let refusal = field::<Vec<u8>>(json!(vec!["x"; 10_000])).unwrap_err();
    assert!(refusal.len() < 1000, "{refusal}");
}

#[test]
fn an_alias_is_no_way_around_a_constraint() {
    #[derive(Debug, PartialEq, Deserialize, JsonSchema)]
    struct Page {
        #[serde(alias = "n")]
        #[schemars(range(max = 10))]
        size: Option<u32>,
    }
    #[derive(Debug, PartialEq, Deserialize, JsonSchema)]
    #[serde(tag = "kind")]
    enum Tagged {
        Page(Page),
    }
    let refusal = field::<Page>(json!({"n": 999})).unwrap_err();
    assert!(refusal.starts_with("`x.n` uses a name that the schema does not have"), "{refusal}");
    field::<Tagged>(json!({"kind": "Page", "n": 999})).unwrap_err();
    assert_eq!(field(json!({"toolCallId": 999})), Ok(Page { size: None }));
    assert_eq!(field(json!({"kind": "Page", "other": 1})), Ok(Tagged::Page(Page { size: None })));
}

#[test]
fn the_fields_of_a_flattened_enum_are_no_aliases() {
    #[derive(Debug, PartialEq, Deserialize, JsonSchema)]
    struct Job {
        #[serde(alias = "p")]
        #[schemars(range(max = 9))]
        priority: Option<u8>,
        #[serde(flatten)]
        shape: Shape,
    }
    let job = |priority, shape| Ok(Job { priority, shape });
    assert_eq!(
        field(json!({"kind": "Circle", "radius": 1})),
        job(None, Shape::Circle { radius: 1 })
    );
    assert_eq!(
        field(json!({"kind": "Query", "priority": 2})),
        job(Some(2), Shape::Query(Search::default()))
    );
    let refusal = field::<Job>(json!({"kind": "Query", "p": 99})).unwrap_err();
    assert!(refusal.contains("uses a name that the schema does not have"), "{refusal}");
}

#[test]
fn a_flattened_option_is_never_dropped_for_a_value_that_it_cannot_read() {
    #[derive(Debug, PartialEq, Deserialize, JsonSchema)]
    struct Query {
        #[serde(flatten)]
        search: Option<Search>,
    }
    let search = |json| decode::<Query>(json).map(|query| query.search);
    let expected = Ok(Some(Search { max_depth: Some(5), ..Search::default() }));
    assert_eq!(search(json!({"maxDepth": "5"})), expected);
    assert_eq!(search(json!({"maxDepth": 5, "exact": ""})), expected);
    assert_eq!(search(json!({"maxDepth": 5, "exact": null})), expected);
    for wrong in [json!("five"), json!(300)] {
        assert_eq!(
            search(json!({"maxDepth": wrong})).unwrap_err(),
            "`maxDepth` must be an integer of at least 0 and at most 255"
        );
    }
}

#[test]
fn a_type_that_reads_more_than_its_schema_says_keeps_its_reading() {
    #[derive(Debug, PartialEq, Deserialize, JsonSchema)]
    #[serde(tag = "kind")]
    enum Change {
        Set {
            #[serde(default, deserialize_with = "sent")]
            note: Option<Option<String>>,
        },
        Count {
            #[serde(deserialize_with = "hexadecimal")]
            n: u8,
        },
    }
    fn sent<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Option<String>>, D::Error> {
        Option::deserialize(from).map(Some)
    }
    fn hexadecimal<'de, D: Deserializer<'de>>(from: D) -> Result<u8, D::Error> {
        u8::from_str_radix(&String::deserialize(from)?, 16).map_err(serde::de::Error::custom)
    }
    assert_eq!(field(json!({"kind": "Set", "note": null})), Ok(Change::Set { note: Some(None) }));
    assert_eq!(field(json!({"kind": "Count", "n": "10"})), Ok(Change::Count { n: 16 }));
    assert_eq!(field(json!({"kind": "Count", "n": "ff"})), Ok(Change::Count { n: 255 }));
}

#[test]
fn an_array_fills_no_struct_inside_an_enum() {
    #[derive(Debug, Deserialize, JsonSchema)]
    #[serde(untagged)]
    #[expect(dead_code)]
    enum Place {
        Name(String),
        At(One<u8>),
    }
    for refusal in
        [field::<Place>(json!([1])).unwrap_err(), field::<Shape>(json!(["Circle", 1])).unwrap_err()]
    {
        assert!(refusal.ends_with("not an array"), "{refusal}");
    }
}

#[test]
fn limits_hold_after_coercion() {
    let refusal = field::<BTreeSet<u8>>(json!([1, "1"])).unwrap_err();
    assert_eq!(refusal, "`x` must be an array without duplicates");
}

#[test]
fn a_long_key_or_number_is_paid_for_each_time_that_it_is_read() {
    // Eleven unions of two look at the innermost value 2,048 times.
    let leaf = json!({"properties": {"x": {"type": "string"}}});
    let schema = (0..11).fold(json!({"$defs": {"0": leaf}}), |mut schema, level| {
        let inner = json!({"$ref": format!("#/$defs/{level}")});
        schema["$defs"][(level + 1).to_string()] = json!({"anyOf": [inner, inner]});
        schema["$ref"] = format!("#/$defs/{}", level + 1).into();
        schema
    });
    let decoder = Decoder::new(schema.into(), Checks::Limits, TypeProbe::of::<Value>()).unwrap();
    let refusal = |json: &str| decoder.decode::<Value>(&RawJson::parse(json).unwrap()).unwrap_err();
    let long = "1".repeat(50_000);
    assert_eq!(refusal(r#"{"x": 1}"#), "`x` must be a string, not a number");
    assert!(refusal(&format!(r#"{{"x": 1, "{long}": 1}}"#)).contains("nested too deeply"));
    assert!(refusal(&format!(r#"{{"x": 0.{long}}}"#)).contains("nested too deeply"));
}

#[test]
fn a_refusal_gathers_what_the_parts_of_a_schema_say() {
    let problem = |json, x: Value| {
        let definitions = json!({"unit": {"enum": ["c", "f"]}, "count": {"type": "integer"}});
        super::problems(json, &json!({"properties": {"x": x}, "definitions": definitions})).unwrap()
    };
    let unit = "#/definitions/unit";
    let count = "#/definitions/count";
    for (json, schema, expected) in [
        (r#"{"x": "k"}"#, json!({"allOf": [{"$ref": unit}]}), r#"one of "c", "f""#),
        (r#"{"x": 4}"#, json!({"$ref": count, "maximum": 3}), "an integer of at most 3"),
        (
            r#"{"x": 4}"#,
            json!({"allOf": [{"$ref": count}, {"minimum": 5}]}),
            "a number of at least 5",
        ),
        (r#"{"x": ""}"#, json!({"minLength": 1}), "a string of at least 1 character"),
        (r#"{"x": []}"#, json!({"minItems": 2, "maxItems": 2}), "an array of exactly 2 items"),
        (
            r#"{"x": true}"#,
            json!({"type": "string", "anyOf": [{"pattern": "a"}, {"pattern": "b"}]}),
            "a string, not a boolean",
        ),
    ] {
        assert_eq!(problem(json, schema), format!("`x` must be {expected}"));
    }
}
