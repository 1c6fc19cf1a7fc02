#![no_main]

#[path = "../../tests/suite/properties/laws/frames.rs"]
mod frames;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    frames::agrees_with_serde_json(bytes);
    frames::ends_show_no_other_id(bytes);
});
