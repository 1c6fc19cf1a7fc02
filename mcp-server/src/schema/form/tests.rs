//! Tests of the translation between Rust types and flat forms.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tandem_mcp_core::{JsonObject, RawJson, RawObject, Revision};

use super::FormSchema;

/// Who travels.
#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
struct Traveller {
    nickname: Option<String>,
    #[schemars(range(min = 18))]
    years: u8,
    #[serde(default)]
    adult: bool,
    colours: Vec<Colour>,
}

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
enum Colour {
    #[schemars(title = "Bright red")]
    Red,
}

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
struct Order {
    home: Address,
    billing: Option<Address>,
    extras: Extras,
}

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
struct Address {
    street: Option<String>,
    city: String,
}

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
struct Extras {
    note: Option<String>,
}

fn object(value: Value) -> JsonObject {
    serde_json::from_value(value).unwrap()
}

fn blank(form: &FormSchema) -> RawJson {
    form.show(Revision::LATEST, &JsonObject::new())
}

fn shown<T: JsonSchema + DeserializeOwned + 'static>() -> Value {
    blank(&FormSchema::of::<T>().unwrap()).decode().unwrap()
}

fn names(form: &FormSchema) -> Vec<String> {
    let properties = RawObject::split(blank(form)).unwrap().raw("properties").unwrap();
    RawObject::split(properties).unwrap().iter().map(|(name, _)| name.to_owned()).collect()
}

fn decode<T: JsonSchema + DeserializeOwned + 'static>(answer: Value) -> Result<T, String> {
    FormSchema::of::<T>().unwrap().decode(&answer.into(), Revision::LATEST)
}

#[test]
fn a_form_is_flat_and_in_declaration_order() {
    let expected = concat!(
        r#"{"type":"object","properties":{"nickname":{"type":"string"},"#,
        r#""years":{"maximum":255,"minimum":18,"type":"integer"},"#,
        r#""adult":{"default":false,"type":"boolean"},"#,
        r#""colours":{"items":{"anyOf":[{"const":"Red","title":"Bright red"}]},"type":"array"}},"#,
        r#""required":["years","colours"]}"#,
    );
    assert_eq!(blank(&FormSchema::of::<Traveller>().unwrap()).get(), expected);
}

#[test]
fn a_form_converts_and_checks_its_answer() {
    let traveller =
        Traveller { nickname: None, years: 30, adult: false, colours: vec![Colour::Red] };
    assert_eq!(decode(json!({"years": "30", "colours": ["Red"]})), Ok(traveller));
    let refusal = decode::<Traveller>(json!({"years": 17, "colours": []})).unwrap_err();
    assert!(refusal.contains("at least 18"), "{refusal}");
}

#[test]
fn a_scalar_is_a_form_with_one_field() {
    let properties = json!({"value": {"type": "string"}});
    let expected = json!({"type": "object", "properties": properties, "required": ["value"]});
    assert_eq!(shown::<String>(), expected);
    assert_eq!(decode(json!({"value": "7"})), Ok(7_u8));
    assert_eq!(decode(json!({})), Ok(None::<bool>));
    assert_eq!(decode(json!({"value": ["Red"]})), Ok(vec![Colour::Red]));
}

#[test]
fn the_fields_of_nested_structs_are_shown_in_declaration_order() {
    let expected = ["home.street", "home.city", "billing.street", "billing.city", "extras.note"];
    assert_eq!(names(&FormSchema::of::<Order>().unwrap()), expected);
    assert_eq!(shown::<Order>()["required"], json!(["home.city"]));
}

#[test]
fn an_optional_struct_is_left_out_when_its_fields_are_blank() {
    let home = Address { street: None, city: "Bern".into() };
    let expected = Order { home, billing: None, extras: Extras { note: None } };
    assert_eq!(decode(json!({"home.city": "Bern", "billing.city": ""})), Ok(expected));

    let half = json!({"home.city": "Bern", "billing.street": "Main"});
    assert!(decode::<Order>(half).unwrap_err().contains("`billing.city`"));
}

#[test]
fn a_variants_doc_comment_is_its_title() {
    #[derive(Deserialize, JsonSchema)]
    enum Plan {
        /// Free of charge
        Free,
        /// For teams
        ///
        /// Billed monthly.
        Team,
    }
    let field = &shown::<Plan>()["properties"]["value"];
    let choices = json!([
        {"const": "Free", "title": "Free of charge"},
        {"const": "Team", "title": "For teams"},
    ]);
    assert_eq!(field["oneOf"], choices);
    assert_eq!(field["description"], r#"- "Team": Billed monthly."#);
}

#[test]
fn a_constraint_that_a_form_cannot_carry_is_described() {
    #[derive(Debug, Deserialize, JsonSchema)]
    #[expect(dead_code)]
    struct Release {
        /// The tag.
        #[schemars(pattern("^v"))]
        tag: String,
    }
    let expected = json!({"type": "string", "description": "The tag.\nMust match the pattern ^v"});
    assert_eq!(shown::<Release>()["properties"]["tag"], expected);
    assert!(decode::<Release>(json!({"tag": "1"})).unwrap_err().contains("`tag`"));
}

#[test]
fn a_decimal_is_a_string_with_an_example() {
    // This is how schemars describes `rust_decimal::Decimal`.
    #[derive(Debug, PartialEq, Deserialize, JsonSchema)]
    #[schemars(extend("type" = ["string", "number"], "pattern" = r"^-?\d+(\.\d+)?([eE]\d+)?$"))]
    struct Decimal(String);

    let description = "This is a decimal number such as 1234.50.";
    let expected = json!({"type": "string", "description": description});
    assert_eq!(shown::<Decimal>()["properties"]["value"], expected);
    assert_eq!(decode(json!({"value": "0.10"})), Ok(Decimal("0.10".into())));
}

#[test]
fn a_field_that_is_a_string_or_a_number_is_shown_as_a_string() {
    #[derive(Debug, PartialEq, Deserialize, JsonSchema)]
    #[serde(untagged)]
    enum Branch {
        Number(u32),
        Name(String),
    }
    assert_eq!(shown::<Branch>()["properties"]["value"], json!({"type": "string"}));
    assert_eq!(decode(json!({"value": "main"})), Ok(Branch::Name("main".into())));
}

#[test]
fn an_enum_with_fields_cannot_be_a_form() {
    #[derive(Debug, PartialEq, Deserialize, JsonSchema)]
    #[serde(tag = "kind")]
    enum Contact {
        Phone { number: String },
        Post { city: String },
    }
    assert!(FormSchema::of::<Contact>().err().unwrap().contains("unit enum"));
}

#[test]
fn only_values_of_a_fields_type_become_its_default() {
    let values = object(json!({"nickname": 7, "years": "17", "adult": [], "colours": ["Red", 1]}));
    let form = FormSchema::of::<Traveller>().unwrap().show(Revision::LATEST, &values);
    let form: Value = form.decode().unwrap();
    let defaults = ["nickname", "years", "adult", "colours"]
        .map(|name| form["properties"][name]["default"].clone());
    assert_eq!(defaults, [json!("7"), json!(17), json!(false), json!(["Red"])]);
}

#[test]
fn a_form_refuses_maps_and_free_lists() {
    assert!(FormSchema::of::<BTreeMap<String, u8>>().err().unwrap().contains("a map"));
    assert!(FormSchema::of::<Vec<Address>>().err().unwrap().contains("`value`"));
    let list = json!({"type": "object", "properties": {"a": {"type": "array", "items": {}}}});
    assert!(FormSchema::from_schema(list.into()).err().unwrap().contains("`a`"));
}

#[test]
fn a_hand_written_form_is_shown_untouched_and_enforced() {
    let text = r#"{"type":"object","properties":{"z":{"type":"integer","maximum":3},"a":{"type":"string"}},"required":["a"]}"#;
    let form = FormSchema::from_schema(RawJson::parse(text).unwrap()).unwrap();
    assert_eq!(blank(&form).get(), text);
    let decode =
        |z: Value| form.decode::<Value>(&json!({"z": z, "a": "x"}).into(), Revision::LATEST);
    assert_eq!(decode(json!("2")), Ok(json!({"z": 2, "a": "x"})));
    assert_eq!(decode(json!(4)).unwrap_err(), "`z` must be an integer of at most 3");
}

#[test]
fn a_form_whose_keys_were_sorted_follows_its_required_list() {
    let text = json!({"type": "string"});
    let properties = json!({"name": text, "city": text, "age": text});
    let mut schema =
        json!({"type": "object", "properties": properties, "required": ["name", "city"]});
    schema.sort_all_objects();
    assert_eq!(names(&FormSchema::from_schema(schema.into()).unwrap()), ["name", "city", "age"]);
}

#[test]
fn a_form_enforces_formats_and_the_range_of_an_f32() {
    #[derive(Debug, Deserialize, JsonSchema)]
    #[expect(dead_code)]
    struct Signup {
        #[schemars(email)]
        email: Option<String>,
        share: Option<f32>,
    }
    decode::<Signup>(json!({"email": "ada@example.com", "share": 0.5})).unwrap();
    assert!(decode::<Signup>(json!({"email": "ada"})).unwrap_err().contains("`email`"));
    assert!(decode::<Signup>(json!({"share": 1e300})).unwrap_err().contains("`share`"));
}

#[test]
fn a_hand_written_form_enforces_formats() {
    let fields = json!({"day": {"type": "string", "format": "date"}});
    let schema = json!({"type": "object", "properties": fields});
    let form = FormSchema::from_schema(schema.into()).unwrap();
    form.decode::<Value>(&json!({"day": "2024-02-29"}).into(), Revision::LATEST).unwrap();
    form.decode::<Value>(&json!({"day": "tomorrow"}).into(), Revision::LATEST).unwrap_err();
}
