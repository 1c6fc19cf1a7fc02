//! Full JSON Schema validation, of a text and without a tree.

use std::sync::OnceLock;

use jsonschema::json::{Json, JsonText};
use jsonschema::paths::LocationSegment;
use jsonschema::{Keyword, ValidationError};
use serde_json::Value;

use super::{RawJson, without_position};

/// To report a failed union, the library gathers every flaw on every way through it, which can be
/// exponentially many. So no flaw is sought under unions, nor where passing one could cause a flaw.
const UNSEARCHED: [&str; 5] = ["anyOf", "oneOf", "not", "if", "contains"];
/// Without references, there are no more flaws than the sizes of schema and value multiplied. Up to
/// this product they are sought everywhere.
const SMALL: usize = 1 << 23;

/// A compiled schema.
pub struct Validator {
    schema: RawJson,
    judge: Compiled,
    /// Finds the place of a flaw, once there is one.
    finder: OnceLock<Option<Compiled>>,
}

type Compiled = jsonschema::Validator<JsonText>;
type Node<'i> = <JsonText as Json>::Node<'i>;

impl Validator {
    /// Never follows a `$ref` out of the schema, whichever features of jsonschema are on.
    pub fn new(schema: &RawJson) -> Result<Self, String> {
        Ok(Self { judge: compile(schema, &[])?, schema: schema.clone(), finder: OnceLock::new() })
    }

    /// The error names the place and the rule, never the value. `whole` is its word for all of
    /// `json`.
    pub fn check(&self, json: &str, whole: &str) -> Result<(), String> {
        let document = JsonText::parse(json.as_bytes()).map_err(|it| without_position(&it))?;
        if self.judge.is_valid(document.root()) {
            return Ok(());
        }
        let finder = self.finder.get_or_init(|| compile(&self.schema, &UNSEARCHED).ok());
        let schema = self.schema.canonical();
        let has_references = [r#""$ref""#, r#"Ref""#].iter().any(|key| schema.contains(key));
        let is_small = !has_references && schema.len().saturating_mul(json.len()) <= SMALL;
        let mut seekers = finder.iter().chain(is_small.then_some(&self.judge));
        Err(match seekers.find_map(|seeker| seeker.validate(document.root()).err()) {
            Some(flaw) => describe(&flaw, whole),
            None => format!("{whole} breaks a rule under one of {UNSEARCHED:?}"),
        })
    }
}

fn describe(flaw: &ValidationError<'_>, whole: &str) -> String {
    let steps = flaw.instance_path().into_iter().map(|step| match step {
        LocationSegment::Property(key) => format!(".{key}"),
        LocationSegment::Index(index) => format!("[{index}]"),
    });
    let place = match String::from_iter(steps) {
        path if path.is_empty() => whole.to_owned(),
        path => format!("`{:.200}`", path.strip_prefix('.').unwrap_or(&path)),
    };
    // Some messages, such as that of a missing property, do not speak of the value.
    match format!("{:.1000}", flaw.masked_with(&place).to_string()) {
        rule if rule.contains(&place) || place == whole => rule,
        rule => format!("in {place}, {rule}"),
    }
}

fn compile(schema: &RawJson, ignored: &[&str]) -> Result<Compiled, String> {
    let schema: Value = schema.decode().map_err(|error| without_position(&error))?;
    let mut options = jsonschema::options_for().offline();
    for &keyword in ignored {
        options = options.with_keyword(keyword, |_, _, _| Ok(Box::new(Ignored)));
    }
    options.build(&schema).map_err(|it| format!("the schema is invalid: {:.1000}", it.to_string()))
}

struct Ignored;

impl<'i> Keyword<'i, JsonText> for Ignored {
    fn validate(&self, _: Node<'i>) -> Result<(), ValidationError<'i>> {
        Ok(())
    }

    fn is_valid(&self, _: Node<'i>) -> bool {
        true
    }
}
