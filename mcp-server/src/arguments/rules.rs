//! A schema in the form that validation uses. Its keywords are read once, into a tree of rules.

use std::cmp::Ordering;
use std::collections::{BTreeMap, VecDeque};
use std::sync::OnceLock;

use serde_json::{Number, Value, json};
use tandem_mcp_core::json::{Kind, Node};
use tandem_mcp_core::{JsonObject, RawJson};

use super::decimal::Decimal;
use crate::collect::CollectSmall;
use crate::schema::notation::{self, Notation};
use crate::schema::{Validator, alternatives, list, marks, resolve};

/// The rule of a schema's root, and then those that its references point to.
pub(super) struct Rules(Vec<Rule>);

/// The keywords of one schema.
pub(super) struct Rule {
    /// The kinds that `type` allows. `None` allows any.
    pub(super) kinds: Option<Vec<Kind>>,
    /// The value of `const`, as canonical text.
    pub(super) only: Option<String>,
    /// The values of `enum`, as canonical texts.
    pub(super) one_of: Option<Vec<String>>,
    pub(super) limits: Vec<Limit>,
    /// Whether `null` is allowed whatever the other keywords say.
    pub(super) is_nullable: bool,
    /// Whether the format or the type is known to refuse the empty string.
    refuses_blank: bool,
    /// Whether a string holds a decimal number, to which the limits on numbers apply.
    pub(super) is_decimal: bool,
    pub(super) example: Option<Example>,
    /// Whether the type is wider than `only` or `one_of`, and so does not enforce them.
    is_narrowed: bool,
    /// Whether this is a variant of an untagged enum with constraints that its type may not
    /// enforce.
    pub(super) is_constrained: bool,
    /// The rule's own keywords that only a validator can check.
    pub(super) other_keywords: Option<Subschema>,

    /// The index in [`Rules`] of the target of `$ref`.
    reference: Option<usize>,
    all_of: Vec<Rule>,
    /// The members of `anyOf` and `oneOf`.
    pub(super) alternatives: Vec<Rule>,

    /// The rules of a tuple's members. `items` applies to the items after them.
    pub(super) first_items: Vec<Rule>,
    pub(super) items: Option<Box<Rule>>,
    pub(super) unique_items: bool,

    pub(super) properties: BTreeMap<String, Rule>,
    pub(super) required: Vec<String>,
    /// The rule of the fields that `properties` does not name, where no pattern has to be matched
    /// to know it.
    pub(super) other_fields: Option<Box<Rule>>,
    /// Whether the rule says anything about the names of an object's fields.
    pub(super) declares_fields: bool,
    /// Whether the rule says that an object may have fields of any name.
    takes_any_field: bool,
    /// The fields that conditional keywords name.
    conditional_fields: Vec<String>,
    /// Accepts the objects whose keys match `patternProperties`.
    field_patterns: Option<Subschema>,
}

/// A string that a rule allows, for a refusal to show.
pub(super) struct Example {
    /// Names such a string, as in "a date".
    pub(super) noun: &'static str,
    pub(super) json: String,
}

/// A schema that is compiled when it is first used.
pub(super) struct Subschema {
    schema: RawJson,
    /// Holds `None` if the schema refers to a part of its document, and so cannot stand alone.
    validator: OnceLock<Option<Validator>>,
}

impl Subschema {
    fn new(schema: impl Into<RawJson>) -> Self {
        Self { schema: schema.into(), validator: OnceLock::new() }
    }

    /// Checks `json`, which the error calls `name`.
    pub(super) fn check(&self, json: &str, name: &str) -> Result<(), String> {
        let validator = self.validator.get_or_init(|| Validator::with_formats(&self.schema).ok());
        validator.as_ref().map_or(Ok(()), |validator| validator.check(json, name))
    }
}

/// A bound on a number, or on the size of a value of another kind.
pub(super) struct Limit {
    pub(super) kind: Kind,
    /// How a message states the bound, such as "at least".
    pub(super) words: &'static str,
    pub(super) bound: Number,
    holds: Test,
}

/// How many conditions and references are followed to find the fields that they name.
const MAX_CONDITION_DEPTH: usize = 6;

/// Decides from the order of a value and a bound whether the bound holds.
type Test = fn(Ordering) -> bool;

/// Each keyword that sets a [`Limit`], with the kind that it applies to.
const LIMITS: [(&str, Kind, &str, Test); 10] = [
    ("minimum", Kind::Number, "at least", Ordering::is_ge),
    ("exclusiveMinimum", Kind::Number, "more than", Ordering::is_gt),
    ("maximum", Kind::Number, "at most", Ordering::is_le),
    ("exclusiveMaximum", Kind::Number, "less than", Ordering::is_lt),
    ("minLength", Kind::String, "at least", Ordering::is_ge),
    ("maxLength", Kind::String, "at most", Ordering::is_le),
    ("minItems", Kind::Array, "at least", Ordering::is_ge),
    ("maxItems", Kind::Array, "at most", Ordering::is_le),
    ("minProperties", Kind::Object, "at least", Ordering::is_ge),
    ("maxProperties", Kind::Object, "at most", Ordering::is_le),
];

impl Rules {
    pub(super) fn of(root: &Value) -> Self {
        let mut targets = vec![root];
        let mut rules = Vec::new();
        while let Some(target) = targets.get(rules.len()) {
            rules.push(Rule::of(target, &mut targets));
        }
        Self(rules)
    }

    pub(super) fn root(&self) -> &Rule {
        &self.0[0]
    }

    /// Returns the rules that apply to a value beside `rule` itself: those of `$ref` and `allOf`.
    pub(super) fn parts<'r>(&'r self, rule: &'r Rule) -> impl Iterator<Item = &'r Rule> {
        rule.reference.map(|at| &self.0[at]).into_iter().chain(&rule.all_of)
    }

    /// Returns `own` with all of their parts and alternatives, except for the variants that the tag
    /// of `value` rules out.
    pub(super) fn expand<'r>(&'r self, own: &[&'r Rule], value: Node) -> Vec<&'r Rule> {
        let is_other_variant = |variant: &Rule| {
            let differs = |name: &String| Some(variant.tag(name)? != value.get(name)?.canonical());
            value.kind() == Kind::Object
                && variant.required.iter().any(|it| differs(it) == Some(true))
        };
        let mut all: Vec<&Rule> = Vec::new();
        let mut pending = VecDeque::from_iter(own.iter().copied());
        while let Some(rule) = pending.pop_front() {
            if all.iter().any(|known| std::ptr::eq(*known, rule)) {
                continue;
            }
            all.push(rule);
            pending.extend(self.parts(rule));
            pending.extend(rule.alternatives.iter().filter(|it| !is_other_variant(it)));
        }
        all
    }

    /// Like [`expand`](Self::expand), but returns only the rules whose `type` names strings.
    pub(super) fn for_strings<'r>(&'r self, own: &[&'r Rule], value: Node) -> Vec<&'r Rule> {
        let mut all = self.expand(own, value);
        all.retain(|rule| rule.kinds.as_ref().is_some_and(|kinds| kinds.contains(&Kind::String)));
        all
    }
}

impl Rule {
    /// Reads one schema. `targets` starts with the root, and gains each schema that is referred to.
    fn of<'s>(schema: &'s Value, targets: &mut Vec<&'s Value>) -> Self {
        let root = targets[0];
        let reference = resolve(schema, root).map(|target| {
            targets.iter().position(|known| std::ptr::eq(*known, target)).unwrap_or_else(|| {
                targets.push(target);
                targets.len() - 1
            })
        });
        let limit = |(keyword, kind, words, holds)| {
            Some(Limit { kind, words, bound: schema.get(keyword)?.as_number()?.clone(), holds })
        };
        let canonical = |value: &Value| RawJson::from(value.clone()).canonical();
        let properties = schema["properties"].as_object().into_iter().flatten();
        let required = list(schema, "required").iter().filter_map(Value::as_str);
        // Up to draft 2019-09, a tuple's members stand in `items`.
        let (first_items, items) = if schema["items"].is_array() {
            ("items", "additionalItems")
        } else {
            ("prefixItems", "items")
        };
        let mut nested = |schema| Self::of(schema, targets);
        Self {
            kinds: kinds(schema),
            only: schema.get("const").map(canonical),
            one_of: schema["enum"].as_array().map(|values| values.iter().map(canonical).collect()),
            limits: LIMITS.into_iter().filter_map(limit).collect(),
            is_nullable: schema["nullable"] == true,
            refuses_blank: Notation::of(schema).is_some() || schema.get(marks::NOT_BLANK).is_some(),
            is_decimal: notation::is_decimal(schema),
            example: example(schema),
            is_narrowed: schema.get(marks::NARROWED).is_some(),
            is_constrained: schema.get(marks::CONSTRAINED).is_some(),
            other_keywords: other_keywords(schema),
            reference,
            all_of: list(schema, "allOf").iter().map(&mut nested).collect(),
            alternatives: alternatives(schema).map(&mut nested).collect(),
            first_items: list(schema, first_items).iter().map(&mut nested).collect(),
            items: schema.get(items).map(&mut nested).map(Box::new),
            unique_items: schema["uniqueItems"] == true,
            properties: properties
                .map(|(name, schema)| (name.clone(), nested(schema)))
                .collect_small(),
            required: required.map(str::to_owned).collect(),
            other_fields: other_fields(schema).map(nested).map(Box::new),
            declares_fields: ["properties", "patternProperties"]
                .iter()
                .any(|it| schema.get(it).is_some()),
            takes_any_field: ["additionalProperties", "unevaluatedProperties"]
                .iter()
                .any(|it| schema.get(it).is_some_and(|others| others != false)),
            conditional_fields: conditional_fields(schema, root, MAX_CONDITION_DEPTH),
            field_patterns: field_patterns(schema),
        }
    }

    /// Returns whether the rule's own `type`, `const`, `enum` and `format` allow the value.
    pub(super) fn allows(&self, value: Node) -> bool {
        let is_malformed = match value.kind() {
            Kind::String if self.is_decimal => decimal_in(value).is_none(),
            Kind::Integer | Kind::Number => self.is_decimal,
            _ => self.refuses_blank && value.json() == r#""""#,
        };
        !is_malformed && self.type_allows(value) && (!self.is_narrowed || self.lists(value))
    }

    /// Like [`allows`](Self::allows), but without the keywords that the Rust type may not enforce.
    pub(super) fn type_allows(&self, value: Node) -> bool {
        let kind = match value.kind() {
            Kind::Integer | Kind::Number if self.is_decimal => Kind::String,
            kind => kind,
        };
        self.kinds.as_ref().is_none_or(|kinds| kinds.iter().any(|&wider| is_a(kind, wider)))
            && (self.is_narrowed || self.lists(value))
    }

    /// Returns whether `const` and `enum` allow the value.
    fn lists(&self, value: Node) -> bool {
        self.only.as_ref().is_none_or(|only| *only == value.canonical())
            && self.one_of.as_ref().is_none_or(|allowed| {
                let value = value.canonical();
                allowed.iter().any(|allowed| *allowed == value)
            })
    }

    /// Returns whether the rule names this field of an object, or says that there may be others.
    pub(super) fn takes_field(&self, name: &str) -> bool {
        self.takes_any_field
            || self.properties.contains_key(name)
            || self.required.iter().chain(&self.conditional_fields).any(|known| known == name)
            || self.field_patterns.as_ref().is_some_and(|patterns| {
                patterns.check(&json!({name: null}).to_string(), name).is_ok()
            })
    }

    /// Whether each variant of this untagged enum creates just one error if it refuses the value.
    /// It may create more if the value reaches another union inside of it.
    pub(super) fn has_one_error_per_variant(&self, value: Node) -> bool {
        !matches!(value.kind(), Kind::Array | Kind::Object)
            || !self.alternatives.iter().any(Self::may_hold_union)
    }

    fn may_hold_union(&self) -> bool {
        let mut children = (self.all_of.iter().chain(&self.alternatives).chain(&self.first_items))
            .chain(self.properties.values())
            .chain(self.items.as_deref())
            .chain(self.other_fields.as_deref());
        let not_null = |rule: &&Self| rule.kinds.as_deref() != Some(&[Kind::Null]);
        self.reference.is_some()
            || self.alternatives.iter().filter(not_null).count() > 1
            || children.any(Self::may_hold_union)
    }

    /// Returns the cost of checking the value itself. Some keywords have to read all of it.
    pub(super) fn steps_for(&self, value: Node) -> usize {
        let compares =
            self.is_decimal || self.only.is_some() || self.one_of.is_some() || self.unique_items;
        // Only all of its digits tell a number's kind.
        let may_be_number = !matches!(value.json().as_bytes(), [b'"' | b'[' | b'{', ..]);
        if compares || may_be_number || !self.limits.is_empty() { steps_to_read(value) } else { 1 }
    }

    pub(super) fn allows_nothing(&self) -> bool {
        self.kinds.as_ref().is_some_and(Vec::is_empty)
    }

    /// Returns the value that a field must have, as the tag of an enum's variant does.
    pub(super) fn tag(&self, name: &str) -> Option<&str> {
        self.properties.get(name).filter(|field| !field.is_narrowed)?.only.as_deref()
    }

    pub(super) fn limits_on(&self, kind: Kind) -> impl Iterator<Item = &Limit> {
        self.limits.iter().filter(move |limit| is_a(kind, limit.kind))
    }

    pub(super) fn within_limits(&self, value: Node) -> bool {
        let decimal = self.is_decimal.then(|| decimal_in(value)).flatten();
        self.limits_on(value.kind()).all(|limit| limit.holds_for(value))
            && decimal.is_none_or(|it| {
                self.limits_on(Kind::Number).all(|limit| limit.holds_for_decimal(&it))
            })
            && !(self.unique_items && value.kind() == Kind::Array && has_equal_items(value))
    }
}

impl Limit {
    fn holds_for(&self, value: Node) -> bool {
        let whole = match self.kind {
            Kind::String => value.text().map(|text| text.chars().count() as i128),
            Kind::Array => Some(value.children().count() as i128),
            Kind::Object => Some(value.members().count() as i128),
            _ => value.json().parse().ok(),
        };
        let order = match (whole, self.bound.as_i128()) {
            (Some(whole), Some(bound)) => Some(whole.cmp(&bound)),
            (Some(whole), None) => Some(whole as f64).partial_cmp(&self.bound.as_f64()),
            (None, _) => value.json().parse().ok().partial_cmp(&self.bound.as_f64()),
        };
        order.is_some_and(self.holds)
    }

    fn holds_for_decimal(&self, number: &Decimal) -> bool {
        let bound = Decimal::parse(&self.bound.to_string());
        bound.is_some_and(|bound| (self.holds)(number.compare(&bound)))
    }
}

/// Returns the cost of reading all of `node`, in the unit of a walk's budget.
pub(super) fn steps_to_read(node: Node) -> usize {
    const BYTES_PER_STEP: usize = 16;
    1 + node.span().len() / BYTES_PER_STEP
}

fn is_a(kind: Kind, wider: Kind) -> bool {
    kind == wider || (kind, wider) == (Kind::Integer, Kind::Number)
}

fn has_equal_items(array: Node) -> bool {
    let mut items: Vec<_> = array.children().map(Node::canonical).collect();
    items.sort_unstable();
    items.array_windows().any(|[item, next]| item == next)
}

fn kinds(schema: &Value) -> Option<Vec<Kind>> {
    let names = match schema.get("type") {
        Some(Value::Array(names)) => names,
        Some(name) => std::slice::from_ref(name),
        None => return (schema == false).then(Vec::new),
    };
    let kind = |name: &Value| match name.as_str()? {
        "null" => Some(Kind::Null),
        "boolean" => Some(Kind::Boolean),
        "integer" => Some(Kind::Integer),
        "number" => Some(Kind::Number),
        "string" => Some(Kind::String),
        "array" => Some(Kind::Array),
        "object" => Some(Kind::Object),
        _ => None,
    };
    Some(names.iter().filter_map(kind).collect())
}

fn other_fields(object: &Value) -> Option<&Value> {
    let additional = object.get("additionalProperties").filter(|schema| *schema != true);
    match object.get("patternProperties").and_then(Value::as_object) {
        None => additional,
        Some(patterns) if patterns.len() == 1 && additional? == false => patterns.values().next(),
        Some(_) => None,
    }
}

fn decimal_in(string: Node) -> Option<Decimal> {
    Decimal::parse(&string.text()?)
}

/// Returns the schema's own first example of a string, or else that of its notation.
fn example(schema: &Value) -> Option<Example> {
    let notation = Notation::of(schema);
    let own = list(schema, "examples").iter().find_map(Value::as_str);
    // A notation's example may not match the schema's pattern.
    let general = notation.filter(|_| schema.get("pattern").is_none()).map(|it| it.example);
    let json = Value::from(own.or(general)?).to_string();
    Some(Example { noun: notation.map_or("a string", |it| it.noun), json })
}

fn other_keywords(schema: &Value) -> Option<Subschema> {
    let keywords = [
        "pattern",
        "format",
        "multipleOf",
        "contains",
        "not",
        "propertyNames",
        "dependentRequired",
    ];
    let present = keywords.into_iter().filter_map(|it| Some((it.into(), schema.get(it)?.clone())));
    let present: JsonObject = present.collect_small();
    (!present.is_empty()).then(|| Subschema::new(present))
}

fn field_patterns(object: &Value) -> Option<Subschema> {
    let patterns = object.get("patternProperties")?.as_object()?.keys();
    let patterns: JsonObject =
        patterns.map(|pattern| (pattern.clone(), true.into())).collect_small();
    Some(Subschema::new(json!({"patternProperties": patterns, "additionalProperties": false})))
}

/// Returns the fields that are named under the conditional keywords of `object`, which validation
/// does not follow.
fn conditional_fields(object: &Value, root: &Value, depth: usize) -> Vec<String> {
    let dependent = ["dependentSchemas", "dependencies"].into_iter();
    let dependent = dependent.filter_map(|it| object[it].as_object()).flat_map(JsonObject::values);
    let branches = ["if", "then", "else"].into_iter().filter_map(|it| object.get(it));
    branches.chain(dependent).flat_map(|branch| named_fields(branch, root, depth)).collect()
}

fn named_fields(object: &Value, root: &Value, depth: usize) -> Vec<String> {
    let Some(depth) = depth.checked_sub(1) else { return Vec::new() };
    let mut names = conditional_fields(object, root, depth);
    names.extend(object["properties"].as_object().into_iter().flat_map(JsonObject::keys).cloned());
    names.extend(list(object, "required").iter().filter_map(Value::as_str).map(str::to_owned));
    let parts = list(object, "allOf").iter().chain(alternatives(object));
    for part in parts.chain(resolve(object, root)) {
        names.extend(named_fields(part, root, depth));
    }
    names
}
