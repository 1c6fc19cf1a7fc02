//! Sentences that tell a model where its input is wrong and what belongs there.

use std::fmt;

use serde_json::Value;

use crate::schema::{alternatives, list, resolve};

/// Text that the sender chose is cut to this many characters.
const MAX_QUOTED: usize = 200;
const MAX_LISTED: usize = 50;
/// How many references and unions a description follows.
const MAX_NESTING: usize = 4;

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

pub(super) fn missing(path: &Path, schema: &Value, root: &Value) -> String {
    format!("{path} is missing: expected {}", expected(schema, root, 0))
}

pub(super) fn out_of_limits(path: &Path, schema: &Value, root: &Value) -> String {
    format!("{path} must be {}", expected(schema, root, 0))
}

pub(super) fn mismatch(path: &Path, value: &Value, schema: &Value, root: &Value) -> String {
    let sent = match value {
        Value::Null => ", not null",
        Value::Bool(_) => ", not a boolean",
        Value::Array(_) => ", not an array",
        Value::Object(_) => ", not an object",
        Value::Number(_) if schema["type"] == "string" => ", not a number",
        Value::Number(_) | Value::String(_) => "",
    };
    out_of_limits(path, schema, root) + sent
}

pub(super) fn unknown<'a>(path: &Path, known: impl Iterator<Item = &'a String>) -> String {
    match joined(known.map(|name| format!("`{name}`")), ", ") {
        known if known.is_empty() => format!("{path} is unknown: leave it out"),
        known => format!("{path} is unknown: the fields are {known}"),
    }
}

pub(super) fn ambiguous(key: &str) -> String {
    format!("the key `{key:.MAX_QUOTED$}` is repeated or reserved: leave it out, or send it once")
}

pub(super) fn rounded(number: &str) -> String {
    format!(
        "converting the input would round {number:.MAX_QUOTED$}: send each value in the type that \
         the schema names"
    )
}

/// Words a refusal that the schema does not explain, such as a malformed address. The `trail`
/// holds the positions that lead to the refused part of `value`.
pub(super) fn refusal_by_type(
    value: &Value,
    mut trail: impl Iterator<Item = usize>,
    error: &serde_json::Error,
) -> String {
    // The position counts in a text that the sender never saw.
    let position = format!(" at line {} column {}", error.line(), error.column());
    let reason = error.to_string();
    let reason = reason.trim_end_matches(&position);
    format!("{} is invalid: {reason:.MAX_QUOTED$}", locate(value, &Path::Root, &mut trail))
}

/// Words the use of an alias, at or inside the place that `trail` leads to.
pub(super) fn alias(value: &Value, mut trail: impl Iterator<Item = usize>) -> String {
    format!(
        "{} uses a name that the schema does not have: write the schema's",
        locate(value, &Path::Root, &mut trail)
    )
}

fn locate(value: &Value, path: &Path, trail: &mut dyn Iterator<Item = usize>) -> String {
    let child = trail.next().and_then(|at| match value {
        Value::Array(items) => Some((items.get(at)?, Path::Item(path, at))),
        Value::Object(fields) => fields.iter().nth(at).map(|(k, v)| (v, Path::Field(path, k))),
        _ => None,
    });
    child.map_or_else(|| path.to_string(), |(value, path)| locate(value, &path, trail))
}

/// A noun phrase for the values that `schema` allows.
fn expected(schema: &Value, root: &Value, nesting: usize) -> String {
    let nested = |schema| expected(schema, root, nesting + 1);
    if let Some(only) = schema.get("const") {
        return only.to_string();
    }
    if schema.get("enum").is_some() {
        return format!(
            "one of {}",
            joined(list(schema, "enum").iter().map(Value::to_string), ", ")
        );
    }
    if nesting < MAX_NESTING {
        if alternatives(schema).next().is_some() {
            return joined(alternatives(schema).map(nested), ", or ");
        }
        if let Some(target) = resolve(schema, root) {
            return nested(target);
        }
    }
    match &schema["type"] {
        Value::String(name) => of_type(name, schema),
        Value::Array(names) => {
            joined(names.iter().filter_map(Value::as_str).map(|it| of_type(it, schema)), ", or ")
        }
        _ if schema == false => "left out".into(),
        _ => "a value".into(),
    }
}

fn of_type(name: &str, schema: &Value) -> String {
    let bounds = |keywords: &[(&str, &str)]| {
        let present = keywords.iter().filter_map(|(keyword, words)| {
            schema.get(keyword).map(|limit| format!("{words} {limit}"))
        });
        joined(present, " and ")
    };
    let size = |least, most, unit: &str| match bounds(&[(least, "at least"), (most, "at most")]) {
        bounds if bounds.is_empty() => bounds,
        bounds => format!(" of {bounds} {unit}"),
    };
    match name {
        "integer" | "number" => {
            let noun = if name == "integer" { "an integer" } else { "a number" };
            match bounds(&[
                ("minimum", "at least"),
                ("exclusiveMinimum", "more than"),
                ("maximum", "at most"),
                ("exclusiveMaximum", "less than"),
            ]) {
                bounds if bounds.is_empty() => noun.into(),
                bounds => format!("{noun} of {bounds}"),
            }
        }
        "string" => format!("a string{}", size("minLength", "maxLength", "characters")),
        "array" => {
            let unique = if schema["uniqueItems"] == true { " without duplicates" } else { "" };
            format!("an array{}{unique}", size("minItems", "maxItems", "items"))
        }
        "object" => {
            let fields = list(schema, "required").iter().filter_map(Value::as_str).map(|name| {
                match schema["properties"][name].get("const") {
                    Some(tag) => format!("`{name}`: {tag}"),
                    None => format!("`{name}`"),
                }
            });
            let fields = joined(fields, " and ");
            let with = if fields.is_empty() { "" } else { " with " };
            format!("an object{}{with}{fields}", size("minProperties", "maxProperties", "fields"))
        }
        "boolean" => "true or false".into(),
        other => other.into(),
    }
}

fn joined(mut items: impl Iterator<Item = String>, separator: &str) -> String {
    let mut listed: Vec<_> = items.by_ref().take(MAX_LISTED).collect();
    listed.extend(items.next().map(|_| "…".to_owned()));
    listed.join(separator)
}
