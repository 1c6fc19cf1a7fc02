#![no_main]

#[path = "../../tests/suite/properties/laws/types.rs"]
mod types;

libfuzzer_sys::fuzz_target!(|json: &str| types::round_trip(json));
