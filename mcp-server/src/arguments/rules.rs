//! The keywords of a schema that a review follows, read once.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use serde_json::{Number, Value};
use tandem_mcp_core::RawJson;
use tandem_mcp_core::json::{Kind, Node};

use crate::schema::{alternatives, list, resolve};

/// The rule of a schema's root, and then those that its references point to.
pub(super) struct Rules(Vec<Rule>);

pub(super) struct Rule {
    /// `None` allows any.
    pub(super) kinds: Option<Vec<Kind>>,
    /// The values of `const` and `enum`, in their canonical texts.
    pub(super) only: Option<String>,
    pub(super) one_of: Option<Vec<String>>,
    pub(super) limits: Vec<Limit>,
    pub(super) has_default: bool,

    reference: Option<usize>,
    all_of: Vec<Rule>,
    pub(super) alternatives: Vec<Rule>,

    pub(super) first_items: Vec<Rule>,
    pub(super) items: Option<Box<Rule>>,
    pub(super) unique_items: bool,

    pub(super) properties: BTreeMap<String, Rule>,
    pub(super) required: Vec<String>,
    /// The rule of the fields that `properties` does not name, where no pattern has to be matched
    /// to know it.
    pub(super) other_fields: Option<Box<Rule>>,
}

/// A bound on a number, or on the size of a value of another kind.
pub(super) struct Limit {
    pub(super) kind: Kind,
    pub(super) words: &'static str,
    pub(super) bound: Number,
    holds: Test,
}

type Test = fn(Ordering) -> bool;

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
        let (mut targets, mut rules) = (vec![root], Vec::new());
        while let Some(target) = targets.get(rules.len()) {
            rules.push(Rule::of(target, &mut targets));
        }
        Self(rules)
    }

    pub(super) fn root(&self) -> &Rule {
        &self.0[0]
    }

    /// The rules that apply to a value beside `rule` itself.
    pub(super) fn parts<'r>(&'r self, rule: &'r Rule) -> impl Iterator<Item = &'r Rule> {
        rule.reference.map(|at| &self.0[at]).into_iter().chain(&rule.all_of)
    }
}

impl Rule {
    /// `targets` has the root, and gains each schema that is referred to.
    fn of<'s>(schema: &'s Value, targets: &mut Vec<&'s Value>) -> Self {
        let reference = resolve(schema, targets[0]).map(|target| {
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
        let (first_items, items) = match schema["items"].is_array() {
            true => ("items", "additionalItems"),
            false => ("prefixItems", "items"),
        };
        let mut nested = |schema| Self::of(schema, targets);
        Self {
            kinds: kinds(schema),
            only: schema.get("const").map(canonical),
            one_of: schema["enum"].as_array().map(|values| values.iter().map(canonical).collect()),
            limits: LIMITS.into_iter().filter_map(limit).collect(),
            has_default: schema.get("default").is_some(),
            reference,
            all_of: list(schema, "allOf").iter().map(&mut nested).collect(),
            alternatives: alternatives(schema).map(&mut nested).collect(),
            first_items: list(schema, first_items).iter().map(&mut nested).collect(),
            items: schema.get(items).map(&mut nested).map(Box::new),
            unique_items: schema["uniqueItems"] == true,
            properties: properties.map(|(name, schema)| (name.clone(), nested(schema))).collect(),
            required: required.map(str::to_owned).collect(),
            other_fields: other_fields(schema).map(nested).map(Box::new),
        }
    }

    /// Whether the rule's own `type`, `const` and `enum` allow the value.
    pub(super) fn allows(&self, value: Node) -> bool {
        let kind = value.kind();
        self.kinds.as_ref().is_none_or(|kinds| kinds.iter().any(|&wider| is_a(kind, wider)))
            && self.only.as_ref().is_none_or(|only| *only == value.canonical())
            && self.one_of.as_ref().is_none_or(|allowed| {
                let value = value.canonical();
                allowed.iter().any(|allowed| *allowed == value)
            })
    }

    /// The work of checking the value itself, which for some keywords means reading all of it.
    pub(super) fn steps_for(&self, value: Node) -> usize {
        let compares = self.only.is_some() || self.one_of.is_some() || self.unique_items;
        // Only all of its digits tell a number's kind.
        let may_be_number = !matches!(value.json().as_bytes(), [b'"' | b'[' | b'{', ..]);
        if compares || may_be_number || !self.limits.is_empty() { steps_to_read(value) } else { 1 }
    }

    pub(super) fn allows_nothing(&self) -> bool {
        self.kinds.as_ref().is_some_and(Vec::is_empty)
    }

    /// The value that a field must have, as the tag of an enum's variant does.
    pub(super) fn tag(&self, name: &str) -> Option<&str> {
        self.properties.get(name)?.only.as_deref()
    }

    pub(super) fn limits_on(&self, kind: Kind) -> impl Iterator<Item = &Limit> {
        self.limits.iter().filter(move |limit| is_a(kind, limit.kind))
    }

    pub(super) fn within_limits(&self, value: Node) -> bool {
        self.limits_on(value.kind()).all(|limit| limit.holds_for(value))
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
}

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
