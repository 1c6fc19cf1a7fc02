//! Sentences that tell a model where its input is wrong and what belongs there.

use std::collections::BTreeSet;
use std::fmt;

use tandem_mcp_core::json::{JsonIndex, Kind, Node, without_position};

use super::rules::{Example, Limit, Rule, Rules};
use crate::collect::CollectSmall;

/// Text that the sender chose is cut to this many characters.
const MAX_QUOTED: usize = 200;
/// A list of values or fields is cut to this many.
const MAX_LISTED: usize = 50;
/// How many references, parts and unions a description follows.
const MAX_RULES: usize = 6;
const ANYTHING: &str = "a value";

/// Where a value stands, shown as `rows[3].id`.
pub(super) enum Path<'a> {
    Root,
    Field(&'a Path<'a>, &'a str),
    Item(&'a Path<'a>, usize),
}

impl Path<'_> {
    fn write_steps(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Root => Ok(()),
            Self::Field(Self::Root, key) => write!(out, "{key:.MAX_QUOTED$}"),
            Self::Field(parent, key) => {
                parent.write_steps(out)?;
                write!(out, ".{key:.MAX_QUOTED$}")
            }
            Self::Item(parent, index) => {
                parent.write_steps(out)?;
                write!(out, "[{index}]")
            }
        }
    }
}

impl fmt::Display for Path<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Root => out.write_str("the input"),
            _ => write!(out, "`{}`", fmt::from_fn(|out| self.write_steps(out))),
        }
    }
}

/// Says that a required field is absent, and what belongs there.
pub(super) fn missing(path: &Path, rule: Option<&Rule>, rules: &Rules) -> String {
    let expected = rule.map_or_else(|| ANYTHING.into(), |rule| expected(rule, rules, &[]));
    format!("{path} is missing: expected {expected}")
}

/// Says what a value must be.
pub(super) fn out_of_limits(path: &Path, rule: &Rule, rules: &Rules) -> String {
    format!("{path} must be {}", expected(rule, rules, &[]))
}

/// Says what a value must be, and what kind of value was sent instead.
pub(super) fn mismatch(path: &Path, value: Node, rule: &Rule, rules: &Rules) -> String {
    let wants_text = rule.kinds.as_deref() == Some(&[Kind::String]);
    let sent = match value.kind() {
        Kind::Null => ", not null",
        Kind::Boolean => ", not a boolean",
        Kind::Array => ", not an array",
        Kind::Object => ", not an object",
        Kind::Integer | Kind::Number if wants_text => ", not a number",
        Kind::Integer | Kind::Number | Kind::String => "",
    };
    out_of_limits(path, rule, rules) + sent
}

/// Says that a key is unknown, and lists the fields that the rules of its `object` name.
pub(super) fn unknown(path: &Path, object: &[&Rule]) -> String {
    let fields: BTreeSet<_> = object.iter().flat_map(|rule| rule.properties.keys()).collect_small();
    match joined(fields.into_iter().map(|name| format!("`{name}`")), ", ") {
        known if known.is_empty() => format!("{path} is unknown: leave it out"),
        known => format!("{path} is unknown: the fields are {known}"),
    }
}

pub(super) fn repeated(key: &str) -> String {
    format!("the key `{key:.MAX_QUOTED$}` is repeated: send it once")
}

/// Returns serde's message without the line and column, which mean nothing to the sender.
pub(super) fn unreadable(error: serde_json::Error) -> String {
    format!("{:.MAX_QUOTED$}", without_position(&error))
}

/// Describes a refusal that the schema does not explain, such as a malformed address.
/// `failure_path` holds the positions that lead to the refused part of `json`.
pub(super) fn refusal_by_type(json: &str, failure_path: &[usize], reason: &str) -> String {
    format!("{} is invalid: {reason}", place(json, failure_path.iter().copied()))
}

/// Says that an alias was used at or inside of the place that `failure_path` leads to.
pub(super) fn alias(json: &str, failure_path: impl Iterator<Item = usize>) -> String {
    format!(
        "{} uses a name that the schema does not have: write the schema's",
        place(json, failure_path)
    )
}

/// Turns the positions in `failure_path` into a path such as `rows[3].id`.
fn place(json: &str, mut failure_path: impl Iterator<Item = usize>) -> String {
    fn follow(value: Node, path: &Path, failure_path: &mut dyn Iterator<Item = usize>) -> String {
        let deeper = failure_path.next().and_then(|at| match value.kind() {
            Kind::Object => {
                let (key, value) = value.members().nth(at)?;
                Some(follow(value, &Path::Field(path, &key.text()?), failure_path))
            }
            _ => Some(follow(value.children().nth(at)?, &Path::Item(path, at), failure_path)),
        });
        deeper.unwrap_or_else(|| path.to_string())
    }
    match JsonIndex::of(json) {
        Ok(index) => follow(index.root(), &Path::Root, &mut failure_path),
        Err(_) => Path::Root.to_string(),
    }
}

/// Returns a noun phrase for the values that `rule` allows, within the `outer` rules of its union.
fn expected(rule: &Rule, rules: &Rules, outer: &[&Rule]) -> String {
    let mut all = [outer, &[rule]].concat();
    for at in outer.len()..MAX_RULES {
        let Some(&next) = all.get(at) else { break };
        all.extend(rules.parts(next));
    }
    if let Some(only) = all.iter().find_map(|rule| rule.only.clone()) {
        return only;
    }
    if let Some(values) = all.iter().find_map(|rule| rule.one_of.as_ref()) {
        return format!("one of {}", joined(values.iter().cloned(), ", "));
    }
    let union = all[outer.len()..].iter().find(|rule| !rule.alternatives.is_empty());
    if let Some(union) = union.filter(|_| all.len() < MAX_RULES) {
        let alternatives = union.alternatives.iter().map(|it| expected(it, rules, &all));
        let mut alternatives = Vec::from_iter(alternatives.take(MAX_LISTED + 1));
        alternatives.dedup();
        return joined(alternatives.into_iter(), ", or ");
    }
    let limited = all.iter().find_map(|rule| rule.limits.first());
    match all.iter().filter_map(|rule| rule.kinds.as_deref()).min_by_key(|kinds| kinds.len()) {
        None => limited.map_or_else(|| ANYTHING.into(), |limit| of_kind(limit.kind, &all)),
        Some([]) => "left out".into(),
        Some(kinds) => joined(kinds.iter().map(|&kind| of_kind(kind, &all)), ", or "),
    }
}

/// Returns a noun phrase for the values of one kind that `all` of the rules allow.
fn of_kind(kind: Kind, all: &[&Rule]) -> String {
    let is_decimal = kind == Kind::String && all.iter().any(|rule| rule.is_decimal);
    let limited = if is_decimal { Kind::Number } else { kind };
    let limits = Vec::from_iter(all.iter().flat_map(|rule| rule.limits_on(limited)));
    let bounds = match limits[..] {
        [Limit { words: "at least", bound, .. }, upper @ Limit { words: "at most", .. }]
            if *bound == upper.bound =>
        {
            format!("exactly {bound}")
        }
        _ => joined(limits.iter().map(|it| format!("{} {}", it.words, it.bound)), " and "),
    };
    let bounded = |noun: &str, unit: &str| match limits.last() {
        None => noun.to_owned(),
        Some(last) if unit.is_empty() || last.bound == 1.into() => {
            format!("{noun} of {bounds}{unit}")
        }
        Some(_) => format!("{noun} of {bounds}{unit}s"),
    };
    match kind {
        Kind::Null => "null".into(),
        Kind::Boolean => "true or false".into(),
        Kind::Integer => bounded("an integer", ""),
        Kind::Number => bounded("a number", ""),
        Kind::String => match all.iter().find_map(|rule| rule.example.as_ref()) {
            Some(Example { noun, json }) if limits.is_empty() => format!("{noun} such as {json}"),
            // The example may lie outside of the limits.
            Some(Example { noun, json }) => {
                let unit = if is_decimal { "" } else { " character" };
                format!("{}, written like {json}", bounded(noun, unit))
            }
            None if is_decimal => bounded("a decimal number", ""),
            None => bounded("a string", " character"),
        },
        Kind::Array if all.iter().any(|rule| rule.unique_items) => {
            bounded("an array", " item") + " without duplicates"
        }
        Kind::Array => bounded("an array", " item"),
        Kind::Object => {
            let fields = all.iter().flat_map(|rule| {
                rule.required.iter().map(|name| match rule.tag(name) {
                    Some(tag) => format!("`{name}`: {tag}"),
                    None => format!("`{name}`"),
                })
            });
            match joined(fields, " and ") {
                fields if fields.is_empty() => bounded("an object", " field"),
                fields => format!("{} with {fields}", bounded("an object", " field")),
            }
        }
    }
}

fn joined(mut items: impl Iterator<Item = String>, separator: &str) -> String {
    let mut listed: Vec<_> = items.by_ref().take(MAX_LISTED).collect();
    listed.extend(items.next().map(|_| "…".to_owned()));
    listed.join(separator)
}
