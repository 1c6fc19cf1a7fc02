//! Values that nobody can guess.

/// Returns bytes from the operating system's source of randomness.
///
/// # Panics
///
/// Panics if the system has no such source.
pub fn bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}

/// Returns 128 random bits as 32 hexadecimal digits.
pub fn id() -> String {
    format!("{:032x}", u128::from_be_bytes(bytes()))
}

/// Reads 32 lowercase hexadecimal digits, as [`id`] writes them. Returns `None` for any other text.
pub fn parse_id(text: &str) -> Option<u128> {
    let digits: &[u8; 32] = text.as_bytes().try_into().ok()?;
    // Random digits would defeat the branch predictor, so neither fold has a branch.
    let is_digit = |byte: &u8| byte.is_ascii_digit() | (b'a'..=b'f').contains(byte);
    let value_of = |byte: &u8| (byte & 0xf) + 9 * (byte >> 6);
    let is_id = digits.iter().fold(true, |all, byte| all & is_digit(byte));
    is_id.then(|| digits.iter().fold(0, |number, byte| number << 4 | u128::from(value_of(byte))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_read_back_as_it_was_written() {
        let number = 0x0123_4567_89ab_cdef_fedc_ba98_7654_3210;
        assert_eq!(parse_id(&format!("{number:032x}")), Some(number));
    }

    #[test]
    fn no_other_spelling_is_an_id() {
        for start in ["", "+", "A", "g", "/", ":", "`", "00"] {
            assert_eq!(parse_id(&format!("{start}{}", "0".repeat(31))), None, "{start}");
        }
    }
}
