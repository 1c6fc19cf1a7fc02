//! The schema and the decoder of a value that a handler asks a user or a model for.
//!
//! A decoder reads objects, and a form is one. Any other type, such as an enum or a number, is
//! therefore treated as a struct with the one field [`VALUE_FIELD`].

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tandem_mcp_core::{JsonObject, RawJson};

use super::field_order::{FieldNames, field_names_at};
use super::{Checks, Derived, Purpose, encode};
use crate::arguments::{Decoder, TypeProbe};

/// The name of the field of [`Single`].
pub(super) const VALUE_FIELD: &str = "value";

#[derive(Deserialize, JsonSchema)]
struct Single<T> {
    value: T,
}

/// What is asked for, as the schema of an object.
pub(super) struct AnswerSchema {
    /// The schema without the decoder's marks.
    pub(super) root: JsonObject,
    /// Whether the type is the object's one field, rather than the object itself.
    pub(super) is_single: bool,
    pub(super) field_names: FieldNames,
    /// The decoder also knows the constraints that a form cannot show, such as a pattern.
    decoder: Decoder,
}

impl AnswerSchema {
    /// Derives the schema of `T`.
    pub(super) fn of<T>(purpose: Purpose) -> Result<Self, String>
    where
        T: JsonSchema + DeserializeOwned + 'static,
    {
        match derive_object::<T>(purpose) {
            Ok(derived) => Self::derived::<T>(derived, false),
            Err(_) => Self::derived::<Single<T>>(derive_object::<Single<T>>(purpose)?, true),
        }
    }

    /// Wraps the hand-written schema of an object, which needs the given `checks`.
    pub(super) fn written(schema: &RawJson, checks: Checks) -> Result<Self, String> {
        Ok(Self {
            root: schema.decode().map_err(|error| error.to_string())?,
            is_single: false,
            field_names: |_| &[],
            decoder: Decoder::new(schema.clone(), checks, TypeProbe::of::<Value>())?,
        })
    }

    /// Decodes an object in the same way as the arguments of a tool. The error tells the sender
    /// what to change.
    pub(super) fn decode<T: DeserializeOwned>(&self, object: &RawJson) -> Result<T, String> {
        if self.is_single {
            self.decoder.decode(object).map(|single: Single<T>| single.value)
        } else {
            self.decoder.decode(object)
        }
    }

    fn derived<T: DeserializeOwned + 'static>(
        derived: Derived,
        is_single: bool,
    ) -> Result<Self, String> {
        let probe = TypeProbe::of::<T>();
        let derived = derived.refine(&probe);
        let root = derived.listed();
        let checked = encode(derived.root, field_names_at::<T>(&[]));
        let decoder = Decoder::derived(checked, derived.checks, probe)?;
        Ok(Self { root, is_single, field_names: field_names_at::<T>, decoder })
    }
}

/// Derives the schema of `T`, and fails unless it describes an object.
fn derive_object<T: JsonSchema>(purpose: Purpose) -> Result<Derived, String> {
    let describe = |generator: &mut SchemaGenerator| -> Schema {
        let mut schema = generator.subschema_for::<T>();
        if purpose == Purpose::Form {
            schema.ensure_object().values_mut().for_each(title_choices);
            generator.definitions_mut().values_mut().for_each(title_choices);
        }
        schema
    };
    Derived::new(purpose, &describe).into_object()
}

/// Makes the first paragraph of each unit variant's doc comment its title, which a form shows as
/// the label of the choice.
fn title_choices(schema: &mut Value) {
    match schema {
        Value::Array(parts) => parts.iter_mut().for_each(title_choices),
        Value::Object(node) => {
            if node.get("const").is_some_and(Value::is_string)
                && !node.contains_key("title")
                && let Some(Value::String(docs)) = node.remove("description")
            {
                let (summary, details) = docs.split_once("\n\n").unwrap_or((&docs, ""));
                let words: Vec<_> = summary.split_whitespace().collect();
                node.insert("title".into(), words.join(" ").into());
                if !details.is_empty() {
                    node.insert("description".into(), details.into());
                }
            }
            node.values_mut().for_each(title_choices);
        }
        _ => {}
    }
}
