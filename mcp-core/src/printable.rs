//! A peer's text, made safe to show.

use std::fmt::{self, Write};

/// Displays text with whatever could steer a terminal escaped.
///
/// ```
/// use tandem_mcp_core::Printable;
///
/// assert_eq!(Printable::lines("a\n\x1b[2J\u{202e}").to_string(), "a\n\\u{1b}[2J\\u{202e}");
/// assert_eq!(Printable::line("a\r\nb").to_string(), "a\\r\\nb");
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Printable<'a> {
    text: &'a str,
    keeps_layout: bool,
}

impl<'a> Printable<'a> {
    /// Text that cannot start a line of its own.
    pub fn line(text: &'a str) -> Self {
        Self { text, keeps_layout: false }
    }

    /// Text that keeps its tabs and line ends.
    pub fn lines(text: &'a str) -> Self {
        Self { text, keeps_layout: true }
    }

    /// Each character, and whether it moves the cursor, starts a control sequence or reorders text.
    pub fn chars(self) -> impl Iterator<Item = (char, bool)> {
        self.text.char_indices().map(move |(at, c)| {
            let is_layout = matches!(c, '\n' | '\t') || self.text[at..].starts_with("\r\n");
            let reorders = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            (c, reorders || c.is_control() && !(self.keeps_layout && is_layout))
        })
    }
}

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.chars().try_for_each(|(c, steers)| match steers {
            true => write!(f, "{}", c.escape_default()),
            false => f.write_char(c),
        })
    }
}
