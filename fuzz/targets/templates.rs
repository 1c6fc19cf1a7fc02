#![no_main]

#[path = "../../tests/suite/properties/laws/serving.rs"]
mod serving;
#[path = "../../tests/suite/properties/laws/templates.rs"]
mod templates;

use templates::Expression;

libfuzzer_sys::fuzz_target!(|input: ([(u8, bool, Vec<String>); 3], bool)| {
    let expression = |(operator, is_list, values)| Expression { operator, is_list, values };
    templates::expansions_match(&input.0.map(expression), input.1);
});
