//! Decoding arguments: strict first, forgiving second.
//!
//! The text goes straight into its types. Only when that fails, when a key may have been
//! dropped, or when the schema says more than the types do, is it reviewed as a tree.

mod edit;
mod review;
#[cfg(test)]
mod tests;
mod watch;
mod wording;

use std::marker::PhantomData;
use std::sync::OnceLock;

use serde::de::DeserializeOwned;
use serde_json::Value;
use tandem_mcp_core::RawJson;
use tandem_mcp_core::json::Losses;

pub(crate) use self::review::is_respelling;
pub(crate) use self::watch::Watch;
use crate::schema::{Checks, Validator};

/// Reads a JSON text into typed values that it keeps; it may be called again with a better text.
pub(crate) type Read<'a> = &'a mut dyn FnMut(&str, &Watch) -> serde_json::Result<()>;

/// How `value` breaks `schema`, as far as a review can tell.
pub(crate) fn problems(value: &Value, schema: &Value) -> Option<String> {
    review::review(value, schema, 0).ok()?.explanation()
}

/// Decodes objects that follow one schema.
pub(crate) struct Decoder {
    schema: RawJson,
    /// Parsed on first use: most tools of a large server never need it.
    tree: OnceLock<Value>,
    checks: Checks,
    validator: Option<Validator>,
    /// Whether the schema names every field that the type has.
    is_derived: bool,
}

impl Decoder {
    pub(crate) fn derived(schema: RawJson, checks: Checks) -> Result<Self, String> {
        Ok(Self { is_derived: true, ..Self::new(schema, checks)? })
    }

    pub(crate) fn new(schema: RawJson, checks: Checks) -> Result<Self, String> {
        let mut decoder =
            Self { schema, tree: OnceLock::new(), checks, validator: None, is_derived: false };
        if checks == Checks::Full {
            let schema = decoder.tree().as_object().ok_or("a schema must be a JSON object")?;
            decoder.validator = Some(Validator::new(schema)?);
        }
        Ok(decoder)
    }

    pub(crate) fn schema(&self) -> &RawJson {
        &self.schema
    }

    pub(crate) fn tree(&self) -> &Value {
        self.tree.get_or_init(|| self.schema.decode().unwrap_or_default())
    }

    /// Decodes the whole of `json` as a `T`.
    pub(crate) fn decode<T: DeserializeOwned>(&self, json: &RawJson) -> Result<T, String> {
        let mut decoded = None;
        self.run(json, &mut |text, watch| {
            decoded = Some(watch.read(text, PhantomData)?);
            Ok(())
        })?;
        Ok(decoded.expect("a run succeeds only after a read did"))
    }

    /// Calls `read` until its last call succeeded on acceptable input. Returns that input if it
    /// is not `json`. The error tells the sender what to change.
    pub(crate) fn run(&self, json: &RawJson, read: Read) -> Result<Option<RawJson>, String> {
        let watch = Watch::default();
        let decoded = self.checks == Checks::None && read(json.get(), &watch).is_ok();
        if decoded && !watch.has_doubt() { Ok(None) } else { self.forgive(json, decoded, read) }
    }

    #[cold]
    fn forgive(
        &self,
        json: &RawJson,
        decoded: bool,
        read: Read,
    ) -> Result<Option<RawJson>, String> {
        let text = json.get();
        let unreadable = |error: serde_json::Error| format!("{:.200}", error.to_string());
        let losses = if decoded { Losses::default() } else { Losses::of(text) };
        if let Some(key) = losses.key {
            // A tree keeps one of two equal keys, and a gateway or the handler may read the other.
            return Err(wording::ambiguous(&key));
        }
        let mut value: Value = json.decode().map_err(unreadable)?;
        let findings = review::review(&value, self.tree(), text.len())?;
        let explanation = findings.explanation();

        // A type may accept more than its schema says (an alias, say), so where nothing but the
        // type constrains the value, mismatches only explain the type's own refusal.
        if let Some(explanation) = &explanation
            && (findings.drops_a_key || self.checks == Checks::Limits)
        {
            return Err(explanation.clone());
        }
        if decoded {
            return Ok(None);
        }

        let untouched = findings.edits.is_empty();
        edit::apply(&mut value, findings.edits);
        if let Some(Err(refusal)) = self.validator.as_ref().map(|it| it.check(&value)) {
            return Err(explanation.unwrap_or(refusal));
        }
        if self.is_derived && self.checks != Checks::None && findings.may_have_alias {
            self.refuse_aliases(&value, text.len(), read)?;
        }
        if untouched && self.checks != Checks::None && read(text, &Watch::default()).is_ok() {
            return Ok(None);
        }
        if let Some(number) = losses.number {
            return Err(explanation.unwrap_or_else(|| wording::rounded(number)));
        }
        let watch = Watch::default();
        let converted = RawJson::encode(&value).map_err(unreadable)?;
        match read(converted.get(), &watch) {
            Ok(()) => Ok(Some(converted)),
            Err(error) => Err(explanation
                .unwrap_or_else(|| wording::refusal_by_type(&value, watch.into_trail(), &error))),
        }
    }

    /// A schema does not know serde's aliases, so a value under one would escape its constraints.
    fn refuse_aliases(&self, value: &Value, size: usize, read: Read) -> Result<(), String> {
        let (spoiled, watch) =
            (review::spoil_aliases(value.clone(), self.tree(), size)?, Watch::default());
        if read(&spoiled.to_string(), &watch).is_err()
            && read(&value.to_string(), &Watch::default()).is_ok()
        {
            return Err(wording::alias(value, watch.into_trail()));
        }
        Ok(())
    }
}
