use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt;
use std::hash::Hash;
use std::ops::Range;

use bytestring::ByteString;
use serde::Deserialize;
use serde::de::value::{BorrowedStrDeserializer, MapAccessDeserializer};
use serde::de::{DeserializeSeed, Error, MapAccess};

use super::scan::{Key, Member, Scanner, has_escapes};
use super::{RawJson, without_position};

/// A JSON object split into its members, whose values are still text.
///
/// The one pass that checks a message finds these, so reading a member never scans the others.
/// A member that is `null` counts as absent.
#[derive(Clone, Default)]
pub struct RawObject {
    text: ByteString,
    members: Vec<Member>,
}

impl RawObject {
    /// Splits `json`, which must be an object without duplicate keys.
    pub fn split(json: RawJson) -> serde_json::Result<Self> {
        let members = Scanner::run(&json.0, usize::MAX, |scanner| {
            scanner.members(|scanner, _| scanner.value())
        });
        Self::within(json.0, members.map_err(serde_json::Error::custom)?)
    }

    /// `members` must have been read from `text`.
    pub(crate) fn within(text: ByteString, members: Vec<Member>) -> serde_json::Result<Self> {
        let object = Self { text, members };
        match first_repeat(object.members.iter().map(|member| object.key(member))) {
            Some(key) => Err(Error::custom(format_args!("duplicate field `{key}`"))),
            None => Ok(object),
        }
    }

    /// A member's JSON text.
    pub fn get(&self, key: &str) -> Option<&str> {
        let member = self.members.iter().find(|member| self.has_key(member, key))?;
        Some(self.at(&member.value)).filter(|&json| json != "null")
    }

    /// A member's value, sharing this object's buffer.
    pub fn raw(&self, key: &str) -> Option<RawJson> {
        self.get(key).map(|json| RawJson(self.text.slice_ref(json)))
    }

    /// A member's value, if it is a string.
    pub fn text(&self, key: &str) -> Option<Cow<'_, str>> {
        string(self.get(key)?)
    }

    /// Deserializes one member.
    pub fn field<'a, T: Deserialize<'a>>(&'a self, key: &str) -> serde_json::Result<Option<T>> {
        self.get(key).map(serde_json::from_str).transpose().map_err(|error| in_field(key, &error))
    }

    /// Deserializes the whole object.
    pub fn decode<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        T::deserialize(MapAccessDeserializer::new(Access {
            members: self.iter(),
            current: ("", ""),
        }))
    }

    /// Each key with its value's JSON text, in the order written and nulls included.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.members.iter().map(|member| (self.key(member), self.at(&member.value)))
    }

    /// The object without one member.
    pub fn without(mut self, key: &str) -> Self {
        if let Some(at) = self.members.iter().position(|member| self.key(member) == key) {
            self.members.remove(at);
        }
        self
    }

    /// The object as one value.
    pub fn to_json(&self) -> RawJson {
        RawJson::object(|object| {
            for (key, json) in self.iter() {
                object.verbatim(key, json);
            }
        })
    }

    fn key<'a>(&'a self, member: &'a Member) -> &'a str {
        member.key.within(&self.text)
    }

    /// Most keys differ in length, which costs less to see than their text.
    #[inline]
    fn has_key(&self, member: &Member, key: &str) -> bool {
        !matches!(&member.key, Key::Plain(range) if range.len() != key.len())
            && self.key(member) == key
    }

    fn at(&self, range: &Range<usize>) -> &str {
        &self.text[range.clone()]
    }
}

#[inline]
pub(super) fn first_repeat<K: Eq + Hash>(mut keys: impl Iterator<Item = K> + Clone) -> Option<K> {
    const FEW: usize = 8;
    let all = keys.clone();
    if all.clone().nth(FEW).is_none() {
        let repeats = |(at, key): &(usize, K)| all.clone().take(*at).any(|other| other == *key);
        return keys.enumerate().find(repeats).map(|(_, key)| key);
    }
    let mut seen = HashSet::new();
    keys.find_map(|key| seen.replace(key))
}

impl fmt::Debug for RawObject {
    /// Only the keys: values may be secrets.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter().map(|(key, _)| key)).finish()
    }
}

fn in_field(key: &str, error: &serde_json::Error) -> serde_json::Error {
    Error::custom(format_args!("`{key}`: {}", without_position(error)))
}

/// The text that a JSON value spells, if it is a string.
pub(crate) fn string(json: &str) -> Option<Cow<'_, str>> {
    let inner = json.strip_prefix('"')?.strip_suffix('"')?;
    if has_escapes(inner.as_bytes()) {
        serde_json::from_str(json).ok().map(Cow::Owned)
    } else {
        Some(Cow::Borrowed(inner))
    }
}

struct Access<'a, I> {
    members: I,
    current: (&'a str, &'a str),
}

impl<'a, I: Iterator<Item = (&'a str, &'a str)>> MapAccess<'a> for Access<'a, I> {
    type Error = serde_json::Error;

    fn next_key_seed<K: DeserializeSeed<'a>>(
        &mut self,
        seed: K,
    ) -> serde_json::Result<Option<K::Value>> {
        let Some(member) = self.members.next() else { return Ok(None) };
        self.current = member;
        seed.deserialize(BorrowedStrDeserializer::new(member.0)).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'a>>(&mut self, seed: V) -> serde_json::Result<V::Value> {
        let (key, json) = self.current;
        seed.deserialize(&mut serde_json::Deserializer::from_str(json))
            .map_err(|error| in_field(key, &error))
    }
}
