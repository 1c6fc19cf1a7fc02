//! Readers for the spellings that other languages' encoders give the same value.

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Number;

/// Past this, a float no longer names one integer.
const LARGEST_EXACT_FLOAT: f64 = 9_007_199_254_740_992.0;

/// The integer that `number` spells, as in `30`, `30.0` or `3e1`.
pub(crate) fn whole(number: &Number) -> Option<i64> {
    let exact = |float: &f64| float.fract() == 0.0 && float.abs() < LARGEST_EXACT_FLOAT;
    number.as_i64().or_else(|| number.as_f64().filter(exact).map(|float| float as i64))
}

pub(crate) fn integer<'de, D: Deserializer<'de>>(from: D) -> Result<i64, D::Error> {
    optional_integer(from)?.ok_or_else(|| D::Error::custom("expected an integer, found null"))
}

pub(crate) fn optional_integer<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<Option<i64>, D::Error> {
    let refuse = |number| D::Error::custom(format!("expected an integer, found {number}"));
    Option::<Number>::deserialize(from)?.map(|n| whole(&n).ok_or_else(|| refuse(n))).transpose()
}

pub(crate) fn null_as_default<'de, D, T>(from: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Option::deserialize(from).map(Option::unwrap_or_default)
}
