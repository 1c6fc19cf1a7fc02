//! The decoder, which runs the fast path and the four steps of the slow path.
//!
//! A user's `Deserialize` decodes each text once. It runs again only to answer a question that
//! serde offers no other way to ask, or to deliver a `null` that serde's buffer has lost.

use std::sync::OnceLock;

use serde::de::DeserializeOwned;
use serde_json::Value;
use tandem_mcp_core::RawJson;
use tandem_mcp_core::json::JsonIndex;

use super::findings::Findings;
use super::probe::TypeProbe;
use super::rules::Rules;
use super::track::Tracker;
use super::validate::{Options, Substitute, validate};
use super::verify::{Expectations, UnknownKeys, verify};
use super::{examples, messages};
use crate::schema::{Checks, Validator};

/// Describes how `json` breaks `schema`, apart from the keywords that need a full validator.
pub(crate) fn problems(json: &str, schema: &Value) -> Option<String> {
    let rules = Rules::of(schema);
    let index = JsonIndex::of(json).ok()?;
    let (findings, _) = validate(json, &index, &rules, Options::default()).ok()?;
    findings.explanation()
}

/// Decodes objects that follow one schema.
pub(crate) struct Decoder {
    schema: RawJson,
    /// The rules are read on first use, because most tools of a large server never need them.
    pub(super) rules: OnceLock<Rules>,
    checks: Checks,
    /// The full validator, which is present if `checks` is [`Checks::Full`].
    validator: Option<Validator>,
    /// Whether the schema was derived from the type, and so names every field that the type has.
    is_derived: bool,
    probe: TypeProbe,
    unknown_keys: UnknownKeys,
}

/// Arguments that have been accepted.
pub(crate) struct Decoded<T> {
    pub(crate) value: T,
    /// The text that `value` was decoded from, if it differs from the one that was sent.
    pub(crate) coerced: Option<RawJson>,
}

impl Decoder {
    /// Creates a decoder for a hand-written schema. Fails if the schema needs a full validator and
    /// none can be made.
    pub(crate) fn new(schema: RawJson, checks: Checks, probe: TypeProbe) -> Result<Self, String> {
        let validator = (checks == Checks::Full).then(|| Validator::with_formats(&schema));
        Ok(Self {
            validator: validator.transpose()?,
            schema,
            rules: OnceLock::new(),
            checks,
            is_derived: false,
            probe,
            unknown_keys: UnknownKeys::Ignored,
        })
    }

    /// Like [`new`](Self::new), for a schema that was derived from the type.
    pub(crate) fn derived(
        schema: RawJson,
        checks: Checks,
        probe: TypeProbe,
    ) -> Result<Self, String> {
        Ok(Self { is_derived: true, ..Self::new(schema, checks, probe)? })
    }

    pub(crate) fn with_unknown_keys(self, unknown_keys: UnknownKeys) -> Self {
        Self { unknown_keys, ..self }
    }

    pub(crate) fn schema(&self) -> &RawJson {
        &self.schema
    }

    /// Decodes the whole of `json` as a `T`. The error tells the sender what to change.
    pub(crate) fn decode<T: DeserializeOwned>(&self, json: &RawJson) -> Result<T, String> {
        let decoded = self.decode_with(json, |text, tracker| tracker.read(text))?;
        Ok(decoded.value)
    }

    /// Decodes `json` with `read`, which must pass its text through the given tracker.
    pub(crate) fn decode_with<T>(
        &self,
        json: &RawJson,
        read: impl Fn(&str, &Tracker) -> serde_json::Result<T>,
    ) -> Result<Decoded<T>, String> {
        let mut target = TypedTarget { read, value: None };
        let mut first_attempt = None;
        if self.checks == Checks::None {
            let tracker = Tracker::default();
            let result = target.decode(json.get(), &tracker);
            if result.is_ok()
                && !tracker.may_have_skipped_key()
                && self.unknown_keys == UnknownKeys::Ignored
            {
                return Ok(target.finish(None));
            }
            first_attempt = Some(Attempt { tracker, result });
        }
        let coerced = self.slow_path(json.get(), first_attempt, &mut target)?;
        Ok(target.finish(coerced))
    }

    /// Leaves the accepted value in `target`, and returns its text if that was coerced.
    /// `first_attempt` is the fast path's attempt at `sent`, if there was one.
    #[cold]
    fn slow_path(
        &self,
        sent: &str,
        first_attempt: Option<Attempt>,
        target: &mut dyn Target,
    ) -> Result<Option<RawJson>, String> {
        // 1. Coerce. That can make two items equal or an object too small, so the result is
        // checked anew.
        let was_decoded = first_attempt.as_ref().is_some_and(|first| first.result.is_ok());
        let (as_sent, coerced_text) = self.coerce(sent, was_decoded)?;
        let coerced = coerced_text.as_deref().map(|text| self.check(text)).transpose()?;
        let input = coerced.as_ref().unwrap_or(&as_sent);

        // 2. Validate.
        self.enforce_schema(input)?;

        // 3. Decode.
        let (attempt, attempt_as_sent) = match first_attempt {
            Some(first) if coerced.is_none() => (first, None),
            first => (Attempt::make(input.json, target), first),
        };
        let (accepted, tracker) = match (attempt.result, attempt_as_sent) {
            (Ok(()), _) => (input, attempt.tracker),
            // A `deserialize_with` may read another kind of value than the schema names. Then the
            // text was right as it was sent, and the target still holds its value.
            (Err(_), Some(Attempt { result: Ok(()), tracker })) => (&as_sent, tracker),
            (Err(error), _) => return Err(self.explain(input, attempt.tracker, error, target)),
        };

        // 4. Verify.
        self.refuse_skipped_mismatches(input, target)?;
        self.refuse_aliases(input, target)?;
        self.verify(accepted, &tracker, target)?;

        if std::ptr::eq(accepted, &as_sent) {
            return Ok(None);
        }
        RawJson::parse(accepted.json).map(Some).map_err(messages::unreadable)
    }

    /// Checks the text as it was sent, and returns the coerced text too if any value needs that.
    fn coerce<'a>(
        &'a self,
        sent: &'a str,
        was_decoded: bool,
    ) -> Result<(CheckedText<'a>, Option<String>), String> {
        let index = JsonIndex::of(sent).map_err(messages::unreadable)?;
        // A check may read one of two equal keys, and a gateway or the handler the other.
        if !was_decoded && let Some(key) = index.repeated_key() {
            return Err(messages::repeated(&key));
        }
        let options = self.options(Substitute::Nothing);
        let (findings, coerced) = validate(sent, &index, self.rules(), options)?;
        Ok((CheckedText { json: sent, findings }, coerced))
    }

    /// Refuses a text that breaks the schema, unless the type is left to judge it.
    ///
    /// A type may accept more than its schema says, such as an alias. So if nothing but the type
    /// constrains the text, the problems only serve to explain the type's own refusal.
    fn enforce_schema(&self, input: &CheckedText) -> Result<(), String> {
        if (self.checks == Checks::Limits || input.findings.is_misread)
            && let Some(explanation) = input.findings.explanation()
        {
            return Err(explanation);
        }
        let Some(validator) = &self.validator else { return Ok(()) };
        let result = validator.check(input.json, "the input");
        result.map_err(|refusal| {
            let with_example = || examples::explain_by_schema(input.json, self.rules());
            input.findings.explanation().or_else(with_example).unwrap_or(refusal)
        })
    }

    /// Explains why the type refused a text: in the schema's terms if possible, and otherwise with
    /// serde's error.
    fn explain(
        &self,
        input: &CheckedText,
        tracker: Tracker,
        error: serde_json::Error,
        target: &dyn Target,
    ) -> String {
        if let Some(explanation) = input.findings.explanation() {
            return explanation;
        }
        let failure_path = Vec::from_iter(tracker.into_failure_path());
        let reason = messages::unreadable(error);
        let accepts = |json: &str| target.accepts(json, &Tracker::default());
        examples::explain_by_type(input.json, self.rules(), &failure_path, &reason, &accepts)
            .unwrap_or_else(|| messages::refusal_by_type(input.json, &failure_path, &reason))
    }

    /// Refuses values that break the schema if the type has dropped them rather than read them, as
    /// a flattened `Option` does.
    fn refuse_skipped_mismatches(
        &self,
        input: &CheckedText,
        target: &dyn Target,
    ) -> Result<(), String> {
        if self.is_derived
            && self.checks == Checks::None
            && let Some(explanation) = input.findings.explanation()
            && let (_, Some(probe)) = self.walk(input.json, Substitute::Mismatches)?
            && target.accepts(&probe, &Tracker::default())
        {
            return Err(explanation);
        }
        Ok(())
    }

    /// Refuses a value under one of serde's aliases. A schema does not know those, so the value
    /// would escape its constraints.
    fn refuse_aliases(&self, input: &CheckedText, target: &dyn Target) -> Result<(), String> {
        let tracker = Tracker::default();
        if self.is_derived
            && self.checks != Checks::None
            && input.findings.may_have_alias
            && let (_, Some(probe)) = self.walk(input.json, Substitute::Aliases)?
            && !target.accepts(&probe, &tracker)
        {
            return Err(messages::alias(input.json, tracker.into_failure_path()));
        }
        Ok(())
    }

    /// Verifies a text that was decoded under `tracker`, and decodes it again if a `null` was lost.
    fn verify(
        &self,
        input: &CheckedText,
        tracker: &Tracker,
        target: &mut dyn Target,
    ) -> Result<(), String> {
        let expectations = Expectations {
            rules: self.rules(),
            probe: &self.probe,
            is_derived: self.is_derived,
            unknown_keys: self.unknown_keys,
        };
        let is_buffered = tracker.may_have_skipped_key();
        let explicit_nulls = verify(input.json, &input.findings, expectations, is_buffered)?;
        if explicit_nulls.is_empty() {
            return Ok(());
        }
        let tracker = Tracker::with_explicit_nulls(explicit_nulls);
        target.decode(input.json, &tracker).map_err(messages::unreadable)
    }

    fn check<'a>(&'a self, json: &'a str) -> Result<CheckedText<'a>, String> {
        let (findings, _) = self.walk(json, Substitute::Nothing)?;
        Ok(CheckedText { json, findings })
    }

    fn walk(
        &self,
        json: &str,
        substitute: Substitute,
    ) -> Result<(Findings<'_>, Option<String>), String> {
        let index = JsonIndex::of(json).map_err(messages::unreadable)?;
        validate(json, &index, self.rules(), self.options(substitute))
    }

    fn options(&self, substitute: Substitute) -> Options {
        let observes_objects = self.unknown_keys != UnknownKeys::Ignored;
        let merges_alternatives = observes_objects && !self.is_derived;
        Options { substitute, observes_objects, merges_alternatives }
    }

    fn rules(&self) -> &Rules {
        self.rules.get_or_init(|| Rules::of(&self.schema.decode().unwrap_or_default()))
    }
}

/// A text, and what validation found in it.
struct CheckedText<'a> {
    json: &'a str,
    findings: Findings<'a>,
}

/// One run of the type's `Deserialize`.
struct Attempt {
    tracker: Tracker,
    result: serde_json::Result<()>,
}

impl Attempt {
    fn make(json: &str, target: &mut dyn Target) -> Self {
        let tracker = Tracker::default();
        let result = target.decode(json, &tracker);
        Self { tracker, result }
    }
}

/// The type to decode into. It is erased so that the slow path is compiled only once.
trait Target {
    /// Decodes `json` and keeps the value. On failure, the value that was kept before stays.
    fn decode(&mut self, json: &str, tracker: &Tracker) -> serde_json::Result<()>;

    /// Returns whether the type decodes `json`, and drops the value.
    fn accepts(&self, json: &str, tracker: &Tracker) -> bool;
}

struct TypedTarget<T, F> {
    read: F,
    value: Option<T>,
}

impl<T, F> TypedTarget<T, F> {
    #[inline]
    fn finish(self, coerced: Option<RawJson>) -> Decoded<T> {
        Decoded {
            value: self.value.expect("a text is accepted only after it was decoded"),
            coerced,
        }
    }
}

impl<T, F: Fn(&str, &Tracker) -> serde_json::Result<T>> Target for TypedTarget<T, F> {
    #[inline]
    fn decode(&mut self, json: &str, tracker: &Tracker) -> serde_json::Result<()> {
        self.value = Some((self.read)(json, tracker)?);
        Ok(())
    }

    fn accepts(&self, json: &str, tracker: &Tracker) -> bool {
        (self.read)(json, tracker).is_ok()
    }
}
