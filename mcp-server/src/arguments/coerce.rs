//! Repairs the mistakes that models often make, where nothing is lost by it.
//!
//! There are four: JSON inside of a string, a whole number written as a float, a decimal without
//! its quotes, and a blank for an optional field. Validation decides where each applies. The
//! repairs are edits to the text, so every other byte stays as it was sent, and no number is
//! rounded on the way.

use std::borrow::Cow;
use std::ops::Range;

use tandem_mcp_core::json::{Kind, Node};

/// Returns the text that `value` may stand for: the contents of a string such as `"10"` or
/// `"[1, 2]"`, or the integer that a float such as `30.0` equals. The text may not be valid JSON.
pub(super) fn reinterpret(value: Node<'_>) -> Option<Cow<'_, str>> {
    match value.kind() {
        Kind::Number => value.whole().map(|whole| whole.to_string().into()),
        _ => value.text(),
    }
}

/// Returns a number as a string, from which a decimal type reads every digit.
pub(super) fn quote(number: Node<'_>) -> Cow<'_, str> {
    format!("\"{}\"", number.json()).into()
}

/// Returns whether `value` is a way of saying "nothing". An optional field that does not admit such
/// a value is treated as left out.
pub(super) fn is_blank(value: Node) -> bool {
    matches!(value.json(), "null" | r#""""#)
}

/// One change to a JSON text. Validation only collects these, so that it can try the alternatives
/// of a union without copying the text.
pub(super) struct Edit<'a> {
    span: Range<usize>,
    /// The new text, which is empty if a member is removed.
    replacement: Cow<'a, str>,
}

impl<'a> Edit<'a> {
    pub(super) fn replace(value: Node, with: impl Into<Cow<'a, str>>) -> Self {
        Self { span: value.span(), replacement: with.into() }
    }

    /// Removes a member of an object.
    pub(super) fn remove(key: Node, value: Node) -> Self {
        Self { span: key.span().start..value.span().end, replacement: "".into() }
    }
}

/// Returns `json` with the edits made, or `None` if there are no edits.
pub(super) fn apply(json: &str, mut edits: Vec<Edit>) -> Option<String> {
    if edits.is_empty() {
        return None;
    }
    edits.sort_by_cached_key(|edit| edit.span.start);
    let mut edited = String::with_capacity(json.len());
    let mut copied = 0;
    for Edit { span, replacement } in edits {
        // Two parts of a schema can ask for the same change.
        let Some(untouched) = json.get(copied..span.start) else { continue };
        edited.extend([untouched, &replacement]);
        copied = span.end;
        if replacement.is_empty() {
            // One comma goes with a member: the one after it, or else the one before.
            match json[copied..].trim_ascii_start().strip_prefix(',') {
                Some(rest) => copied = json.len() - rest.len(),
                None => edited.truncate(edited.trim_ascii_end().trim_end_matches(',').len()),
            }
        }
    }
    Some(edited + &json[copied..])
}
