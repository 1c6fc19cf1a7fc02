#![no_main]

#[path = "../../tests/suite/properties/laws/arguments.rs"]
mod arguments;
#[path = "../../tests/suite/properties/laws/serving.rs"]
mod serving;

libfuzzer_sys::fuzz_target!(|json: &str| {
    arguments::no_value_changes(json);
});
