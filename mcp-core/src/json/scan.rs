//! The one pass that checks a message's syntax and depth, and finds where its parts lie.

use std::fmt;
use std::ops::Range;

use jiter::{Jiter, JiterError, Peek};

/// The scan recurses, so no setting may take it past this.
const DEEPEST: usize = 1024;
const MARKER: &str = "$serde_json::private::";

pub(crate) struct Scanner<'a> {
    parser: Jiter<'a>,
    text: &'a str,
    depth_left: usize,
    /// Off after the first item that had to be scanned twice.
    skips_items_whole: bool,
}

/// Boxed, so that the results which the scan passes up stay in registers.
pub(crate) enum ScanError {
    Syntax(Box<JiterError>),
    TooDeep,
    /// A key that serde_json takes for a marker of its own.
    Marker,
}

pub(crate) type Scanned<T> = Result<T, ScanError>;

#[derive(Clone)]
pub(crate) struct Member {
    pub(crate) key: Key,
    pub(crate) value: Range<usize>,
}

#[derive(Clone)]
pub(crate) enum Key {
    Plain(Range<usize>),
    Unescaped(Box<str>),
}

impl Key {
    #[inline]
    pub(crate) fn within<'a>(&'a self, text: &'a str) -> &'a str {
        match self {
            Self::Plain(range) => &text[range.clone()],
            Self::Unescaped(key) => key,
        }
    }
}

impl<'a> Scanner<'a> {
    /// Runs `scan` on `text`, which must hold nothing more.
    pub(crate) fn run<T>(
        text: &'a str,
        max_depth: usize,
        scan: impl FnOnce(&mut Self) -> Scanned<T>,
    ) -> Scanned<T> {
        let parser = Jiter::new(text.as_bytes());
        let mut scanner =
            Self { parser, text, depth_left: max_depth.min(DEEPEST), skips_items_whole: true };
        let found = scan(&mut scanner)?;
        scanner.parser.finish()?;
        Ok(found)
    }

    pub(crate) fn peek(&mut self) -> Scanned<Peek> {
        Ok(self.parser.peek()?)
    }

    pub(crate) fn at_object(&mut self) -> Scanned<bool> {
        Ok(self.parser.peek()? == Peek::Object)
    }

    /// Passes over one value, and says where it lies.
    pub(crate) fn value(&mut self) -> Scanned<Range<usize>> {
        self.spanning(Self::skip)
    }

    /// Where the value lies that `scan` passes over.
    pub(crate) fn spanning(
        &mut self,
        scan: impl FnOnce(&mut Self) -> Scanned<()>,
    ) -> Scanned<Range<usize>> {
        self.parser.peek()?;
        let start = self.parser.current_index();
        scan(self)?;
        Ok(start..self.parser.current_index())
    }

    /// An object's members, whose values `scan` passes over.
    pub(crate) fn members(
        &mut self,
        mut scan: impl FnMut(&mut Self, &str) -> Scanned<Range<usize>>,
    ) -> Scanned<Vec<Member>> {
        let (text, mut members) = (self.text, Vec::new());
        self.object(|scanner, key| {
            let value = scan(scanner, key.within(text))?;
            members.push(Member { key, value });
            Ok(())
        })?;
        Ok(members)
    }

    /// Gives each key of an object to `scan`, which must pass over its value.
    pub(crate) fn object(
        &mut self,
        mut scan: impl FnMut(&mut Self, Key) -> Scanned<()>,
    ) -> Scanned<()> {
        let text = self.text;
        self.object_spans(|scanner, key| scan(scanner, key_in(text, key)))
    }

    /// Like `object`, but gives where each key lies, with its quotes.
    #[inline(always)]
    pub(crate) fn object_spans(
        &mut self,
        mut scan: impl FnMut(&mut Self, Range<usize>) -> Scanned<()>,
    ) -> Scanned<()> {
        let text = self.text;
        self.nested(|scanner| {
            let mut next = scanner.parser.next_object_bytes()?;
            while let Some(raw) = next {
                let start = raw.as_ptr().addr() - text.as_ptr().addr();
                let key = start - 1..start + raw.len() + 1;
                if matches!(raw, [b'$' | b'\\', ..]) {
                    refuse_marker(text, key.clone())?;
                }
                scan(scanner, key)?;
                next = scanner.parser.next_key_bytes()?;
            }
            Ok(())
        })
    }

    /// Calls `scan` at each item of an array, which it must pass over.
    #[inline]
    pub(crate) fn array(
        &mut self,
        mut scan: impl FnMut(&mut Self, Peek) -> Scanned<()>,
    ) -> Scanned<()> {
        self.nested(|scanner| {
            let mut next = scanner.parser.next_array()?;
            while let Some(item) = next {
                scan(scanner, item)?;
                next = scanner.parser.array_step()?;
            }
            Ok(())
        })
    }

    fn skip(&mut self) -> Scanned<()> {
        let next = self.parser.peek()?;
        self.skip_known(next)
    }

    #[inline(always)]
    fn skip_known(&mut self, next: Peek) -> Scanned<()> {
        match next {
            Peek::String => Ok(self.parser.known_bytes().map(drop)?),
            Peek::Array => self.skip_array(),
            Peek::Object => self.skip_object(),
            other => Ok(self.parser.known_skip(other)?),
        }
    }

    fn skip_array(&mut self) -> Scanned<()> {
        self.array(|scanner, item| {
            if matches!(item, Peek::Object | Peek::Array) && scanner.skips_items_whole {
                if scanner.skip_whole(item) {
                    return Ok(());
                }
                scanner.skips_items_whole = false;
            }
            scanner.skip_known(item)
        })
    }

    /// The library's own skip is twice as fast, but checks neither keys nor this depth. It stands
    /// only for a value too short to nest too deeply, in which no key can be a marker.
    fn skip_whole(&mut self, next: Peek) -> bool {
        let before = self.parser.clone();
        let stands = self.parser.known_skip(next).is_ok() && {
            let value = self.parser.slice_to_current(before.current_index());
            value.len() <= 2 * self.depth_left && memchr::memchr2(b'$', b'\\', value).is_none()
        };
        if !stands {
            self.parser = before;
        }
        stands
    }

    fn skip_object(&mut self) -> Scanned<()> {
        self.object_spans(|scanner, _| {
            let value = scanner.parser.peek()?;
            scanner.skip_known(value)
        })
    }

    #[inline(always)]
    fn nested(&mut self, scan: impl FnOnce(&mut Self) -> Scanned<()>) -> Scanned<()> {
        self.depth_left = self.depth_left.checked_sub(1).ok_or(ScanError::TooDeep)?;
        scan(self)?;
        self.depth_left += 1;
        Ok(())
    }
}

/// serde_json reads an object with such a key as the JSON in the key's value, so that a tree and
/// its text would disagree, and it fails to write that text.
#[cold]
fn refuse_marker(text: &str, key: Range<usize>) -> Scanned<()> {
    if key_in(text, key).within(text).starts_with(MARKER) { Err(ScanError::Marker) } else { Ok(()) }
}

#[inline]
fn key_in(text: &str, quoted: Range<usize>) -> Key {
    let inner = quoted.start + 1..quoted.end - 1;
    let unescape = || serde_json::from_str(&text[quoted]).ok();
    let unescaped = has_escapes(&text.as_bytes()[inner.clone()]).then(unescape);
    unescaped.flatten().map_or(Key::Plain(inner), Key::Unescaped)
}

#[inline]
pub(crate) fn has_escapes(text: &[u8]) -> bool {
    text.iter().fold(false, |found, &byte| found | (byte == b'\\'))
}

impl From<JiterError> for ScanError {
    #[cold]
    fn from(error: JiterError) -> Self {
        Self::Syntax(Box::new(error))
    }
}

impl fmt::Display for ScanError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Syntax(error) => error.fmt(f),
            Self::TooDeep => f.write_str("nested too deeply"),
            Self::Marker => write!(f, "A key must not start with {MARKER}"),
        }
    }
}
