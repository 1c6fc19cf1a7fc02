//! JSON that stays text until its type is known, and the writer of outgoing messages.

pub(crate) mod lenient;
mod losses;
mod object;
mod raw;
pub(crate) mod scan;
mod writer;

pub use losses::Losses;
pub use object::RawObject;
pub(crate) use object::string;
pub use raw::RawJson;
pub use writer::ObjectWriter;
pub(crate) use writer::escape_line_separators;

use serde_json::Value;

/// A JSON object as a tree.
pub type JsonObject = serde_json::Map<String, Value>;

/// The same text for equal values, whatever the order of their keys and their spacing.
pub fn canonical(mut value: Value) -> String {
    value.sort_all_objects();
    value.to_string()
}

/// `json` without the byte-order mark that some Windows programs put before it.
pub fn without_byte_order_mark(json: &[u8]) -> &[u8] {
    json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json)
}
