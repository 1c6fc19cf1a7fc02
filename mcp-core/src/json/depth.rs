/// Whether arrays and objects in `json` nest deeper than `limit`.
///
/// serde_json counts depth only in what it decodes, and payloads are passed on undecoded.
pub(crate) fn nests_deeper_than(json: &[u8], limit: usize) -> bool {
    if json.len() <= limit || !has_more_openers_than(json, limit) {
        return false;
    }
    let mut depth = 0_usize;
    let mut rest = json;
    while let [byte, after @ ..] = rest {
        rest = after;
        match byte {
            b'"' => rest = after_string(rest),
            b'[' | b'{' if depth == limit => return true,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    false
}

fn has_more_openers_than(json: &[u8], limit: usize) -> bool {
    memchr::memchr2_iter(b'[', b'{', json).nth(limit).is_some()
}

fn after_string(text: &[u8]) -> &[u8] {
    let escaped = |at: usize| text[..at].iter().rev().take_while(|&&b| b == b'\\').count() % 2 == 1;
    memchr::memchr_iter(b'"', text).find(|&at| !escaped(at)).map_or(&[], |end| &text[end + 1..])
}
