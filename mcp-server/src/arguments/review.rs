//! Walks a value beside its schema, to find what can be converted and what is wrong.

use std::cmp::Ordering;
use std::collections::HashSet;

use serde_json::{Map, Number, Value};

use super::edit::{self, Edit};
use super::wording::{self, Path};
use crate::schema::{alternatives, list, resolve};

/// Several problems in one answer save a model round trips; more only bury the first.
const MAX_PROBLEMS: usize = 8;
/// Schemas entered at once: JSON's 128 levels, each behind a union and a reference.
const MAX_DEPTH: usize = 3 * 128;
/// Unions within unions multiply the work, so it is capped in proportion to the input.
const STEPS_PER_BYTE: usize = 64;
const BASE_STEPS: usize = 100_000;

#[derive(Default)]
pub(super) struct Findings {
    pub(super) edits: Vec<Edit>,
    /// Whether decoding would pass over a key that was meant for a field.
    pub(super) drops_a_key: bool,
    /// Whether an object has an unknown key and lacks a field, which that key may be an alias of.
    pub(super) may_have_alias: bool,
    problems: Vec<String>,
}

impl Findings {
    pub(super) fn explanation(&self) -> Option<String> {
        (!self.problems.is_empty()).then(|| self.problems.join("; "))
    }

    fn report(&mut self, problem: impl FnOnce() -> String) {
        if self.problems.len() < MAX_PROBLEMS {
            self.problems.push(problem());
        }
    }

    /// The edits that `visit` makes, kept apart from those made so far.
    fn edits_of(&mut self, visit: impl FnOnce(&mut Self)) -> Option<Vec<Edit>> {
        let outer = std::mem::take(&mut self.edits);
        visit(self);
        Some(std::mem::replace(&mut self.edits, outer)).filter(|edits| !edits.is_empty())
    }
}

/// Reviews `value`, whose text was `size` bytes long.
pub(super) fn review(value: &Value, schema: &Value, size: usize) -> Result<Findings, String> {
    run(value, schema, size, None)
}

/// `value`, with something that no field accepts under each key that may be an alias. A type that
/// still reads it has passed over all of those keys.
pub(super) fn spoil_aliases(
    mut value: Value,
    schema: &Value,
    size: usize,
) -> Result<Value, String> {
    let spoiler = serde_json::json!([{"": [[], {}]}, false]);
    let edits = run(&value, schema, size, Some(spoiler))?.edits;
    edit::apply(&mut value, edits);
    Ok(value)
}

fn run(
    value: &Value,
    schema: &Value,
    size: usize,
    spoiler: Option<Value>,
) -> Result<Findings, String> {
    let steps = size.saturating_mul(STEPS_PER_BYTE).saturating_add(BASE_STEPS);
    let mut review = Review { root: schema, depth: 0, steps, spoiler };
    let mut findings = Findings::default();
    review.visit(value, schema, &Path::Root, &mut findings);
    if review.steps == 0 {
        return Err("the input is nested too deeply to be checked; send a flatter one".into());
    }
    Ok(findings)
}

/// Whether two names differ at most in case and separators, as `max_depth` and `maxDepth` do.
pub(crate) fn is_respelling(key: &str, name: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.chars().filter(|c| !matches!(c, '_' | '-' | ' ')).flat_map(char::to_lowercase)
    }
    letters(key).eq(letters(name))
}

struct Review<'s> {
    root: &'s Value,
    depth: usize,
    steps: usize,
    spoiler: Option<Value>,
}

impl<'s> Review<'s> {
    /// Converts the value if the schema has no place for it as it is, then looks inside.
    fn visit(&mut self, value: &Value, schema: &'s Value, path: &Path, out: &mut Findings) {
        if self.admits(value, schema) {
            return self.inspect(value, schema, path, out);
        }
        self.steps = self.steps.saturating_sub(value.as_str().map_or(0, str::len));
        let unquoted = edit::unquoted(value);
        let whole = edit::whole(unquoted.as_ref().unwrap_or(value));
        match [unquoted, whole].into_iter().flatten().find(|it| self.admits(it, schema)) {
            Some(mut converted) => {
                let edits = out.edits_of(|out| self.inspect(&converted, schema, path, out));
                edit::apply(&mut converted, edits.unwrap_or_default());
                out.edits.push(Edit::Replace(converted));
            }
            None => out.report(|| wording::mismatch(path, value, schema, self.root)),
        }
    }

    /// Whether the schema has a place for this kind of value, without looking inside it.
    fn admits(&mut self, value: &Value, schema: &'s Value) -> bool {
        self.step(|this| {
            let is_type = |name: &Value| has_type(value, name.as_str().unwrap_or_default());
            let mut alternatives = alternatives(schema).peekable();
            schema != false
                && schema.get("type").is_none_or(|name| match name {
                    Value::Array(names) => names.iter().any(is_type),
                    name => is_type(name),
                })
                && schema.get("const").is_none_or(|only| same(value, only))
                && (schema.get("enum").is_none()
                    || list(schema, "enum").iter().any(|allowed| same(value, allowed)))
                && this.parts(schema).all(|part| this.admits(value, part))
                && (alternatives.peek().is_none() || alternatives.any(|it| this.admits(value, it)))
        })
    }

    fn inspect(&mut self, value: &Value, schema: &'s Value, path: &Path, out: &mut Findings) {
        self.step(|this| {
            if !within_limits(value, schema) {
                out.report(|| wording::out_of_limits(path, schema, this.root));
            }
            match value {
                Value::Array(items) => this.inspect_items(items, schema, path, out),
                Value::Object(fields) => this.inspect_fields(fields, schema, path, out),
                _ => {}
            }
            for part in this.parts(schema) {
                this.inspect(value, part, path, out);
            }
            if alternatives(schema).next().is_some() {
                this.choose(value, schema, path, out);
            }
        });
    }

    fn inspect_items(&mut self, items: &[Value], of: &'s Value, path: &Path, out: &mut Findings) {
        for (index, item) in items.iter().enumerate() {
            let Some(schema) = list(of, "prefixItems").get(index).or(of.get("items")) else {
                break;
            };
            let edits = out.edits_of(|out| self.visit(item, schema, &Path::Item(path, index), out));
            out.edits.extend(edits.map(|edits| Edit::Item(index, edits)));
        }
    }

    fn inspect_fields(
        &mut self,
        fields: &Map<String, Value>,
        of: &'s Value,
        path: &Path,
        out: &mut Findings,
    ) {
        self.steps = self.steps.saturating_sub(fields.len());
        let required = list(of, "required");
        let properties = of.get("properties").and_then(Value::as_object);
        let names = || properties.into_iter().flat_map(Map::keys);
        let mut respelled = Vec::new();

        for (key, value) in fields {
            let here = Path::Field(path, key);
            let schema = match properties.and_then(|properties| properties.get(key)) {
                Some(schema)
                    if edit::is_blank(value)
                        && !required.iter().any(|name| name == key)
                        && !self.admits(value, schema) =>
                {
                    out.edits.push(Edit::Remove(key.clone()));
                    continue;
                }
                Some(schema) => schema,
                None => {
                    let is_absent = |name: &String| fields.get(name).is_none_or(Value::is_null);
                    let meant = names().find(|name| is_respelling(key, name) && is_absent(name));
                    match (other_fields(of), meant) {
                        (Some(schema), _) if schema != false => schema,
                        (_, Some(name)) => {
                            out.drops_a_key = true;
                            out.report(|| format!("{here} is unknown: write `{name}`"));
                            respelled.push(name.as_str());
                            continue;
                        }
                        (Some(_), None) => {
                            out.report(|| wording::unknown(&here, names()));
                            continue;
                        }
                        (None, None) => {
                            if names().any(|name| !fields.contains_key(name)) {
                                out.may_have_alias = true;
                                let spoil = |it| Edit::Field(key.clone(), vec![Edit::Replace(it)]);
                                out.edits.extend(self.spoiler.clone().map(spoil));
                            }
                            continue;
                        }
                    }
                }
            };
            let edits = out.edits_of(|out| self.visit(value, schema, &here, out));
            out.edits.extend(edits.map(|edits| Edit::Field(key.clone(), edits)));
        }

        for name in required.iter().filter_map(Value::as_str) {
            if !fields.contains_key(name) && !respelled.contains(&name) {
                let schema = &of["properties"][name];
                out.report(|| wording::missing(&Path::Field(path, name), schema, self.root));
            }
        }
    }

    /// Follows the alternative that fits best: as it is, else once converted, else most nearly.
    fn choose(&mut self, value: &Value, union: &'s Value, path: &Path, out: &mut Findings) {
        let distance = |trial: &Findings| (trial.problems.len(), !trial.edits.is_empty());
        let mut best: Option<Findings> = None;
        for alternative in alternatives(union) {
            if !self.admits(value, alternative) || is_other_variant(value, alternative) {
                continue;
            }
            let mut trial = Findings::default();
            self.inspect(value, alternative, path, &mut trial);
            out.may_have_alias |= trial.may_have_alias;
            if distance(&trial) == (0, false) {
                return;
            }
            if best.as_ref().is_none_or(|best| distance(&trial) < distance(best)) {
                best = Some(trial);
            }
        }
        let Some(best) = best else {
            return out.report(|| wording::out_of_limits(path, union, self.root));
        };
        out.edits.extend(best.edits);
        out.drops_a_key |= best.drops_a_key;
        best.problems.into_iter().for_each(|problem| out.report(|| problem));
    }

    /// The schemas that apply to a value beside `schema` itself.
    fn parts(&self, schema: &'s Value) -> impl Iterator<Item = &'s Value> + use<'s> {
        resolve(schema, self.root).into_iter().chain(list(schema, "allOf"))
    }

    /// Runs `work` if the budget allows. Once it is spent, the whole review fails.
    fn step<T: Default>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        self.steps = if self.depth < MAX_DEPTH { self.steps.saturating_sub(1) } else { 0 };
        if self.steps == 0 {
            return T::default();
        }
        self.depth += 1;
        let result = work(self);
        self.depth -= 1;
        result
    }
}

/// The schema of the fields that `properties` does not name, where no pattern has to be matched
/// to know it.
fn other_fields(object: &Value) -> Option<&Value> {
    let additional = object.get("additionalProperties").filter(|schema| *schema != true);
    match object.get("patternProperties").and_then(Value::as_object) {
        None => additional,
        Some(patterns) if patterns.len() == 1 && additional? == false => patterns.values().next(),
        Some(_) => None,
    }
}

/// Whether an object's tag, or its only key, says that it is another variant of an enum.
fn is_other_variant(value: &Value, variant: &Value) -> bool {
    let (Some(fields), Some(properties)) = (value.as_object(), variant["properties"].as_object())
    else {
        return false;
    };
    let is_wrapper = properties.len() == 1 && variant["additionalProperties"] == false;
    list(variant, "required").iter().filter_map(Value::as_str).any(|name| {
        match properties.get(name).and_then(|property| property.get("const")) {
            Some(tag) => fields.get(name).is_none_or(|given| !same(given, tag)),
            None => is_wrapper && !fields.contains_key(name),
        }
    })
}

fn has_type(value: &Value, name: &str) -> bool {
    match value {
        Value::Null => name == "null",
        Value::Bool(_) => name == "boolean",
        Value::Number(n) => name == "number" || (name == "integer" && n.as_i128().is_some()),
        Value::String(_) => name == "string",
        Value::Array(_) => name == "array",
        Value::Object(_) => name == "object",
    }
}

fn within_limits(value: &Value, schema: &Value) -> bool {
    let holds = |measure: &Number, keyword: &str, test: fn(Ordering) -> bool| {
        let limit = schema.get(keyword).and_then(Value::as_number);
        limit.is_none_or(|limit| compare(measure, limit).is_some_and(test))
    };
    let between = |measure: &Number, least: &str, most: &str| {
        holds(measure, least, Ordering::is_ge) && holds(measure, most, Ordering::is_le)
    };
    match value {
        Value::Null | Value::Bool(_) => true,
        Value::Number(number) => {
            between(number, "minimum", "maximum")
                && holds(number, "exclusiveMinimum", Ordering::is_gt)
                && holds(number, "exclusiveMaximum", Ordering::is_lt)
        }
        Value::String(text) => between(&text.chars().count().into(), "minLength", "maxLength"),
        Value::Object(fields) => between(&fields.len().into(), "minProperties", "maxProperties"),
        Value::Array(items) => {
            between(&items.len().into(), "minItems", "maxItems")
                && (schema["uniqueItems"] != true
                    || items.iter().collect::<HashSet<_>>().len() == items.len())
        }
    }
}

/// Equality as JSON Schema sees it, where `1` and `1.0` are the same.
fn same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) => compare(a, b) == Some(Ordering::Equal),
        _ => a == b,
    }
}

fn compare(a: &Number, b: &Number) -> Option<Ordering> {
    match (a.as_i128(), b.as_i128()) {
        (Some(a), Some(b)) => Some(a.cmp(&b)),
        _ => a.as_f64()?.partial_cmp(&b.as_f64()?),
    }
}
