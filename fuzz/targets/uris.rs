#![no_main]

#[path = "../../tests/suite/properties/laws/serving.rs"]
mod serving;
#[path = "../../tests/suite/properties/laws/templates.rs"]
mod templates;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Some((template, uri)) = text.split_once('\n') {
        templates::read(template, uri);
    }
});
