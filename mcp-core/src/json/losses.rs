use std::collections::HashSet;

use jiter::Peek;

use super::scan::{MARKER, ScanError, Scanned, Scanner};

/// What a `serde_json::Value` would lose of a JSON text.
#[derive(Default)]
#[non_exhaustive]
pub struct Losses<'a> {
    /// A key that stands twice in one object, or that serde_json takes for one of its own markers.
    pub key: Option<String>,
    /// A number that would be rounded to an integer that it is not.
    pub number: Option<&'a str>,
}

impl<'a> Losses<'a> {
    /// The first of each kind, as far as `json` can be read.
    pub fn of(json: &'a str) -> Self {
        const SERDE_JSON_DEPTH: usize = 128;
        let mut losses = Self::default();
        let scanned = Scanner::run(json, SERDE_JSON_DEPTH, |scanner| losses.scan(scanner, json));
        if let Err(ScanError::Marker) = scanned {
            losses.key.get_or_insert_with(|| MARKER.to_owned());
        }
        losses
    }

    fn scan(&mut self, scanner: &mut Scanner<'_>, json: &'a str) -> Scanned<()> {
        match scanner.peek()? {
            Peek::Array => scanner.array(|scanner, _| self.scan(scanner, json)),
            Peek::Object => {
                let mut seen = HashSet::new();
                scanner.object(|scanner, key| {
                    let key = key.within(json);
                    if !seen.insert(key.to_owned()) {
                        self.key.get_or_insert_with(|| key.to_owned());
                    }
                    self.scan(scanner, json)
                })
            }
            _ => {
                let scalar = &json[scanner.value()?];
                self.number = self.number.or_else(|| is_rounded(scalar).then_some(scalar));
                Ok(())
            }
        }
    }
}

fn is_rounded(scalar: &str) -> bool {
    let digits = |number: &str| {
        let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
        mantissa.replace(['-', '.'], "").trim_matches('0').to_owned()
    };
    let changes =
        |float: f64| float.fract() == 0.0 && digits(scalar) != digits(&format!("{float:e}"));
    scalar.parse::<i64>().is_err()
        && scalar.parse::<u64>().is_err()
        && scalar.parse().is_ok_and(changes)
}
