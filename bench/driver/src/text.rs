//! The texts that the `echo` rows send.

use std::fmt::Write;

use fastrand::Rng;

/// 64 KB of code, with the newlines, quotes and backslashes that JSON has to escape.
pub fn source_code(rng: &mut Rng) -> String {
    const SIZE: usize = 64 * 1024;
    let mut text = String::new();
    while text.len() < SIZE {
        let (number, limit) = (rng.u32(..10_000), rng.u16(..));
        let _ = write!(
            text,
            r#"/// Reads record {number} from the store, and waits at most {limit} µs for its lock.
pub fn read_record_{number}(store: &Store, key: &str) -> Result<Record, Error> {{
    let guard = store.lock_for(Duration::from_micros({limit}))?;
    let Some(bytes) = guard.get(key.trim_end_matches('\n')) else {{
        return Err(Error::missing(format!("there is no record {{key}}")));
    }};
    Record::decode(bytes).map_err(|cause| Error::corrupt(key, cause))
}}

"#
        );
    }
    text.truncate(text.floor_char_boundary(SIZE));
    text
}

/// 16 KB, as UTF-8, of Chinese characters in clauses, sentences and paragraphs.
pub fn chinese(rng: &mut Rng) -> String {
    const SIZE: usize = 16 * 1024;
    const CLAUSE_ENDS: [&str; 8] = ["，", "，", "，", "、", "。", "。", "？", "。\n"];
    let mut text = String::new();
    while text.len() < SIZE {
        for _ in 0..rng.usize(4..=20) {
            text.push(rng.char('\u{4e00}'..='\u{9fa5}'));
        }
        text.push_str(CLAUSE_ENDS[rng.usize(..CLAUSE_ENDS.len())]);
    }
    text.truncate(text.floor_char_boundary(SIZE));
    text
}

/// Rewrites JSON with a `\u` escape for everything outside ASCII, as Python's `json.dumps` does.
pub fn escape_non_ascii(json: &str) -> String {
    let mut escaped = String::new();
    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii() => escaped.push(byte.into()),
            _ => escaped += &format!("\\u{unit:04x}"),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_are_those_of_python() {
        assert_eq!(escape_non_ascii(r#""é中\n😀""#), r#""\u00e9\u4e2d\n\ud83d\ude00""#);
    }
}
