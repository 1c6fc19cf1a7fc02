#![no_main]

#[path = "../../tests/suite/properties/laws/mirror.rs"]
mod mirror;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut lines = bytes.splitn(2, |&byte| byte == b'\n');
    let (Some(Ok(first)), Some(second)) = (lines.next().map(str::from_utf8), lines.next()) else {
        return;
    };
    mirror::a_header_says_one_text(first, second);
    mirror::both_ends_agree(first, &String::from_utf8_lossy(second));
});
