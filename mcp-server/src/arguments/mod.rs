//! Decoding arguments: strict first, forgiving second.
//!
//! The text goes straight into its types. Only when that fails, when a key may have been
//! dropped, or when the schema says more than the types do, is it reviewed beside the schema.

mod edit;
mod review;
mod rules;
#[cfg(test)]
mod tests;
mod watch;
mod wording;

use std::marker::PhantomData;
use std::sync::OnceLock;

use serde::de::DeserializeOwned;
use serde_json::Value;
use tandem_mcp_core::RawJson;
use tandem_mcp_core::json::Outline;

pub(crate) use self::review::is_respelling;
use self::review::{Findings, Spoil, review};
use self::rules::Rules;
pub(crate) use self::watch::Watch;
use crate::schema::{Checks, Validator};

/// Reads a JSON text into typed values that it keeps; it may be called again with a better text.
pub(crate) type Read<'a> = &'a mut dyn FnMut(&str, &Watch) -> serde_json::Result<()>;

/// How `json` breaks `schema`, as far as a review can tell.
pub(crate) fn problems(json: &str, schema: &Value) -> Option<String> {
    let reviewed = review(json, &Outline::of(json).ok()?, &Rules::of(schema), Spoil::Nothing);
    reviewed.ok()?.0.explanation()
}

/// Decodes objects that follow one schema.
pub(crate) struct Decoder {
    schema: RawJson,
    /// Read on first use: most tools of a large server never need them.
    rules: OnceLock<Rules>,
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
        let validator = (checks == Checks::Full).then(|| Validator::new(&schema)).transpose()?;
        Ok(Self { schema, rules: OnceLock::new(), checks, validator, is_derived: false })
    }

    pub(crate) fn schema(&self) -> &RawJson {
        &self.schema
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
        if decoded && !watch.has_doubt() {
            Ok(None)
        } else {
            self.forgive(json.get(), decoded, read)
        }
    }

    #[cold]
    fn forgive(&self, sent: &str, decoded: bool, read: Read) -> Result<Option<RawJson>, String> {
        let outline = Outline::of(sent).map_err(wording::unreadable)?;
        // A check may read one of two equal keys, and a gateway or the handler the other.
        if !decoded && let Some(key) = outline.repeated_key() {
            return Err(wording::repeated(&key));
        }
        let (mut findings, converted) = review(sent, &outline, self.rules(), Spoil::Nothing)?;
        drop(outline);
        // A type that has read the text keeps its nulls, to which it may give a meaning. Other
        // values it may have passed over, as a flattened `Option` does with what it cannot read.
        let converted = converted.filter(|_| !decoded || findings.converts);
        let json = converted.as_deref().unwrap_or(sent);
        // Converting can make two items equal, or an object too small.
        if self.checks == Checks::Limits && converted.is_some() && findings.explanation().is_none()
        {
            (findings, _) = self.review(json, Spoil::Nothing)?;
        }
        let explanation = findings.explanation();

        // A type may accept more than its schema says (an alias, say), so where nothing but the
        // type constrains the value, mismatches only explain the type's own refusal.
        match &explanation {
            Some(explanation)
                if findings.is_misread
                    || self.checks == Checks::Limits
                    || self.passes_over_misfits(json, read)? =>
            {
                return Err(explanation.clone());
            }
            None if decoded && converted.is_none() => return Ok(None),
            _ => {}
        }

        if let Some(Err(refusal)) = self.validator.as_ref().map(|it| it.check(json, "the input")) {
            return Err(explanation.unwrap_or(refusal));
        }
        if self.is_derived && self.checks != Checks::None && findings.may_have_alias {
            self.refuse_aliases(json, read)?;
        }
        let watch = Watch::default();
        match read(json, &watch) {
            Ok(()) => {
                converted.as_deref().map(RawJson::parse).transpose().map_err(wording::unreadable)
            }
            Err(_) if decoded => read(sent, &watch).map(|()| None).map_err(wording::unreadable),
            Err(error) => Err(explanation
                .unwrap_or_else(|| wording::refusal_by_type(json, watch.into_trail(), error))),
        }
    }

    /// Whether the values that break the schema would be dropped, with nothing else to refuse them.
    fn passes_over_misfits(&self, json: &str, read: Read) -> Result<bool, String> {
        if !self.is_derived || self.checks != Checks::None {
            return Ok(false);
        }
        let (_, spoiled) = self.review(json, Spoil::Misfits)?;
        Ok(spoiled.is_some_and(|spoiled| read(&spoiled, &Watch::default()).is_ok()))
    }

    /// A schema does not know serde's aliases, so a value under one would escape its constraints.
    fn refuse_aliases(&self, json: &str, read: Read) -> Result<(), String> {
        let (_, spoiled) = self.review(json, Spoil::Aliases)?;
        let watch = Watch::default();
        if spoiled.is_some_and(|spoiled| read(&spoiled, &watch).is_err())
            && read(json, &Watch::default()).is_ok()
        {
            return Err(wording::alias(json, watch.into_trail()));
        }
        Ok(())
    }

    fn review(&self, json: &str, spoil: Spoil) -> Result<(Findings, Option<String>), String> {
        review(json, &Outline::of(json).map_err(wording::unreadable)?, self.rules(), spoil)
    }

    fn rules(&self) -> &Rules {
        self.rules.get_or_init(|| Rules::of(&self.schema.decode().unwrap_or_default()))
    }
}
