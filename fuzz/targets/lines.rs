#![no_main]

#[path = "../../tests/suite/properties/laws/lines.rs"]
mod lines;
#[path = "../../tests/suite/properties/laws/serving.rs"]
mod serving;

use lines::Line;

type Choice = Result<(u16, bool, bool), (Vec<u8>, u16)>;

libfuzzer_sys::fuzz_target!(|input: (u16, [u16; 3], Vec<Choice>)| {
    /// Some times what the reader keeps of an oversized line.
    const LONGEST: u16 = 4096;
    let (limit, sizes, lines) = input;
    let line = |choice: Choice| match choice {
        Ok((padding, id_last, ends_in_cr)) => {
            Line::Ping { padding: padding % LONGEST, id_last, ends_in_cr }
        }
        Err((bytes, spaces)) => Line::Noise { bytes, spaces: spaces % LONGEST },
    };
    let lines: Vec<_> = lines.into_iter().take(6).map(line).collect();
    lines::splits_change_nothing(&lines, limit % LONGEST, &sizes.map(|size| size % LONGEST));
});
