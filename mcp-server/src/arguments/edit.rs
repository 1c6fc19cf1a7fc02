//! Changes to a JSON text, which leave the rest of it as it was sent.

use std::borrow::Cow;
use std::ops::Range;

use tandem_mcp_core::json::Node;

/// A review only collects these, so that it can try the alternatives of a union without copying
/// anything.
pub(super) struct Edit<'a> {
    span: Range<usize>,
    /// Empty for a member that goes.
    replacement: Cow<'a, str>,
}

impl<'a> Edit<'a> {
    pub(super) fn replace(value: Node, with: impl Into<Cow<'a, str>>) -> Self {
        Self { span: value.span(), replacement: with.into() }
    }

    pub(super) fn remove(key: Node, value: Node) -> Self {
        Self { span: key.span().start..value.span().end, replacement: "".into() }
    }
}

/// `json` with the edits made, if there are any.
pub(super) fn apply(json: &str, mut edits: Vec<Edit>) -> Option<String> {
    edits.first()?;
    edits.sort_by_key(|edit| edit.span.start);
    let (mut edited, mut copied) = (String::with_capacity(json.len()), 0);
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
