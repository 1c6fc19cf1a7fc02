//! Writes JSON objects directly into a buffer.

use serde::Serialize;

use super::RawJson;
use crate::JsonObject;

/// Writes the members of a JSON object. It copies raw values, and escapes strings with SIMD.
///
/// The writer does not check that keys are unique.
// Its methods are always inlined, so that a constant key is checked for escapes at compile time.
pub struct ObjectWriter<'a> {
    out: &'a mut Vec<u8>,
    empty: bool,
}

impl ObjectWriter<'_> {
    /// Appends to `out` the object whose members `fill` writes.
    pub(crate) fn write(out: &mut Vec<u8>, fill: impl FnOnce(&mut ObjectWriter<'_>)) {
        out.push(b'{');
        fill(&mut ObjectWriter { out, empty: true });
        out.push(b'}');
    }

    /// Writes a string.
    #[inline(always)]
    pub fn text(&mut self, key: &str, text: &str) -> &mut Self {
        write_string(self.key(key), text);
        self
    }

    /// Writes a value that is JSON already.
    #[inline(always)]
    pub fn raw(&mut self, key: &str, json: &RawJson) -> &mut Self {
        self.verbatim(key, json.get())
    }

    /// Writes a string, or nothing for `None`.
    #[inline(always)]
    pub(crate) fn optional_text(&mut self, key: &str, text: Option<&str>) -> &mut Self {
        match text {
            Some(text) => self.text(key, text),
            None => self,
        }
    }

    /// Writes a value that is JSON already, or nothing for `None`.
    #[inline(always)]
    pub(crate) fn optional_raw(&mut self, key: &str, json: &Option<RawJson>) -> &mut Self {
        match json {
            Some(json) => self.raw(key, json),
            None => self,
        }
    }

    /// Writes a protocol type, or any other value whose serialization cannot fail.
    ///
    /// # Panics
    ///
    /// Panics if serialization fails. Encode a user's type with [`RawJson::encode`] first.
    #[inline(always)]
    pub fn value<T: Serialize + ?Sized>(&mut self, key: &str, value: &T) -> &mut Self {
        write_value(self.key(key), value);
        self
    }

    /// Writes a value as [`value`](Self::value) does, or nothing for `None`.
    #[inline(always)]
    pub fn optional<T: Serialize>(&mut self, key: &str, value: &Option<T>) -> &mut Self {
        match value {
            Some(value) => self.value(key, value),
            None => self,
        }
    }

    /// Writes a nested object.
    #[inline(always)]
    pub fn object(&mut self, key: &str, fill: impl FnOnce(&mut ObjectWriter<'_>)) -> &mut Self {
        ObjectWriter::write(self.key(key), fill);
        self
    }

    /// Writes an array with one object for each item.
    pub fn objects<T>(
        &mut self,
        key: &str,
        items: impl IntoIterator<Item = T>,
        mut fill: impl FnMut(&mut ObjectWriter<'_>, T),
    ) -> &mut Self {
        let out = self.key(key);
        out.push(b'[');
        for (at, item) in items.into_iter().enumerate() {
            if at > 0 {
                out.push(b',');
            }
            ObjectWriter::write(out, |object| fill(object, item));
        }
        out.push(b']');
        self
    }

    /// Writes every member of a parsed object.
    pub fn extend(&mut self, members: &JsonObject) -> &mut Self {
        for (key, value) in members {
            self.value(key, value);
        }
        self
    }

    /// Writes every member of a raw object.
    ///
    /// # Panics
    ///
    /// Panics if `object` is not an object.
    pub fn splice(&mut self, object: &RawJson) -> &mut Self {
        let inner = object.get().strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
        let inner = inner.expect("only an object has members").trim_ascii();
        if !inner.is_empty() {
            append(self.separate(), inner);
        }
        self
    }

    /// Writes every member of a protocol type.
    ///
    /// # Panics
    ///
    /// Panics unless `value` serializes as an object.
    pub fn flatten<T: Serialize + ?Sized>(&mut self, value: &T) -> &mut Self {
        let start = self.out.len();
        write_value(self.out, value);
        assert_eq!(self.out.pop(), Some(b'}'), "only an object has members");
        // The closing brace is gone. The opening one is dropped too, or becomes the separator.
        if self.out.len() == start + 1 {
            self.out.pop();
        } else if std::mem::take(&mut self.empty) {
            self.out.remove(start);
        } else {
            self.out[start] = b',';
        }
        self
    }

    /// Writes `json`, which must be one valid JSON value.
    #[inline(always)]
    pub(crate) fn verbatim(&mut self, key: &str, json: &str) -> &mut Self {
        append(self.key(key), json);
        self
    }

    #[inline(always)]
    fn key(&mut self, key: &str) -> &mut Vec<u8> {
        let out = self.separate();
        write_string(out, key);
        out.push(b':');
        out
    }

    #[inline(always)]
    fn separate(&mut self) -> &mut Vec<u8> {
        if !std::mem::take(&mut self.empty) {
            self.out.push(b',');
        }
        self.out
    }
}

/// Appends `json`. If the buffer must grow, it also gains room for the few members that follow a
/// large value, which would otherwise double it and copy that value again.
#[inline]
fn append(out: &mut Vec<u8>, json: &str) {
    const ROOM: usize = 512;
    if json.len() > out.capacity() - out.len() {
        out.reserve(json.len() + ROOM);
    }
    out.extend_from_slice(json.as_bytes());
}

/// Whether a byte stands for itself in a JSON string.
const IS_PLAIN: [bool; 256] = {
    let mut table = [false; 256];
    let mut byte = b' ' as usize;
    while byte < table.len() {
        table[byte] = byte != b'"' as usize && byte != b'\\' as usize;
        byte += 1;
    }
    table
};

/// Writes a JSON string. A short one without escapes is not worth a call of the SIMD routine.
#[inline(always)]
fn write_string(out: &mut Vec<u8>, text: &str) {
    const SHORT: usize = 48;
    let plain = |all, byte: u8| all & IS_PLAIN[usize::from(byte)];
    if text.len() <= SHORT && text.bytes().fold(true, plain) {
        out.push(b'"');
        out.extend_from_slice(text.as_bytes());
        out.push(b'"');
    } else {
        write_escaped(out, text);
    }
}

/// Escapes `text` in pieces, because the library reserves six times the size of its input.
fn write_escaped(out: &mut Vec<u8>, text: &str) {
    const PIECE: usize = 2048;
    let (first, mut rest) = text.split_at(text.floor_char_boundary(PIECE));
    if !rest.is_empty() {
        out.reserve(text.len() + text.len() / 8 + 7 * PIECE);
    }
    json_escape_simd::escape_into(first, out);
    while !rest.is_empty() {
        let piece;
        (piece, rest) = rest.split_at(rest.floor_char_boundary(PIECE));
        // Each piece comes with its own quotes. Cut the previous closing quote and the byte before it,
        // and then restore that byte over the new opening quote.
        let seam = out.len() - 2;
        let last = out[seam];
        out.truncate(seam);
        json_escape_simd::escape_into(piece, out);
        out[seam] = last;
    }
}

fn write_value<T: Serialize + ?Sized>(out: &mut Vec<u8>, value: &T) {
    serde_json::to_writer(out, value).expect("protocol types always serialize");
}

/// Makes valid JSON fit on one line for every reader.
///
/// Raw values may hold CR and LF between tokens, and some peers also split lines at U+0085, U+2028
/// and U+2029, which can stand only inside strings.
pub(crate) fn escape_line_separators(json: Vec<u8>) -> Vec<u8> {
    // For a short text, one fold is faster than two searches. It has no early exit, so it
    // vectorizes. As signed bytes, both control characters and non-ASCII bytes are below 0x20.
    const SHORT: usize = 1024;
    let is_plain = |plain, &byte: &u8| plain & (byte.cast_signed() >= 0x20);
    if json.len() <= SHORT && json.iter().fold(true, is_plain) {
        return json;
    }
    let mut escaped = Vec::new();
    let mut copied = 0;
    for start in memchr::memchr2_iter(0xc2, 0xe2, &json) {
        let (length, escape) = match json[start..] {
            [0xc2, 0x85, ..] => (2, br"\u0085"),
            [0xe2, 0x80, 0xa8, ..] => (3, br"\u2028"),
            [0xe2, 0x80, 0xa9, ..] => (3, br"\u2029"),
            _ => continue,
        };
        escaped.extend_from_slice(&json[copied..start]);
        escaped.extend_from_slice(escape);
        copied = start + length;
    }
    let mut json = if copied == 0 { json } else { [&escaped, &json[copied..]].concat() };
    if memchr::memchr2(b'\n', b'\r', &json).is_some() {
        json.retain(|byte| !matches!(byte, b'\n' | b'\r'));
    }
    json
}
