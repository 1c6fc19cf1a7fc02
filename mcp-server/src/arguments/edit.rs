//! Lossless conversions, and the edits that carry them out.

use serde_json::Value;
use tandem_mcp_core::json::Losses;

/// A change to one value. A review only collects them, so that it can try the alternatives of a
/// union without copying anything.
pub(super) enum Edit {
    Replace(Value),
    Remove(String),
    Field(String, Vec<Edit>),
    Item(usize, Vec<Edit>),
}

pub(super) fn apply(value: &mut Value, edits: Vec<Edit>) {
    for edit in edits {
        let (child, edits) = match edit {
            Edit::Replace(replacement) => {
                *value = replacement;
                continue;
            }
            Edit::Remove(key) => {
                value.as_object_mut().and_then(|object| object.remove(&key));
                continue;
            }
            Edit::Field(key, edits) => (value.get_mut(key), edits),
            Edit::Item(index, edits) => (value.get_mut(index), edits),
        };
        if let Some(child) = child {
            apply(child, edits);
        }
    }
}

/// The JSON inside a string: `"10"`, `"true"`, `"[1, 2]"`.
pub(super) fn unquoted(value: &Value) -> Option<Value> {
    let json = value.as_str()?;
    let Losses { key: None, number: None, .. } = Losses::of(json) else { return None };
    serde_json::from_str(json).ok().filter(|inner: &Value| !inner.is_string())
}

/// The integer that a number such as `30.0` stands for.
pub(super) fn whole(value: &Value) -> Option<Value> {
    // From here on, parsing as a float may already have rounded the digits that were sent.
    const EXACT_BELOW: f64 = 1e15;
    let float = value.as_f64().filter(|float| float.fract() == 0.0 && float.abs() < EXACT_BELOW)?;
    Some((float as i64).into())
}

/// Whether the value is a way of saying "nothing", wherever the schema has no place for it.
pub(super) fn is_blank(value: &Value) -> bool {
    value.is_null() || value == ""
}
