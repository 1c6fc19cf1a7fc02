//! Where each argument goes among a function's parameters, and the one pass that reads them.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;
use tandem_mcp_core::RawJson;
use tandem_mcp_core::json::Abridged;

use crate::arguments::{Tracker, is_respelling};
use crate::handler::arg::{Arg, Fallback};
use crate::handler::arity::Parameters;
use crate::handler::parameter::ParameterRole;

/// Which parameters receive the arguments.
pub(super) enum Layout {
    /// Each argument is a parameter of its own.
    Named(Vec<Field>),
    /// One `Args<T>` receives all of them. This holds its position, and the fields of `T`.
    Whole(usize, &'static [&'static str]),
}

impl Layout {
    /// Returns the names of the arguments, in the order of their declaration.
    pub(super) fn names(&self) -> Vec<&str> {
        match self {
            Self::Named(fields) => fields.iter().map(|field| field.name.as_str()).collect(),
            Self::Whole(_, fields) => fields.to_vec(),
        }
    }

    /// Decodes the arguments in `text`. The slots of injected parameters stay empty.
    pub(super) fn read<P: Parameters<Mode, Kinds>, Mode, Kinds>(
        &self,
        abridged: &Abridged,
        text: &str,
        tracker: &Tracker,
    ) -> serde_json::Result<P::Slots> {
        let mut slots = P::EMPTY;
        self.fill(abridged, text, tracker, TypedSlots::<P, Mode, Kinds>(&mut slots))?;
        Ok(slots)
    }

    fn fill(
        &self,
        abridged: &Abridged,
        text: &str,
        tracker: &Tracker,
        mut slots: impl Slots,
    ) -> serde_json::Result<()> {
        let fields = match self {
            Self::Named(fields) => fields,
            Self::Whole(position, _) => {
                return tracker.read_part(abridged, text, SlotSeed(&mut slots, *position));
            }
        };
        let seen = tracker.read_part(abridged, text, ObjectSeed { fields, slots: &mut slots })?;
        for field in fields.iter().filter(|field| seen & field.bit() == 0) {
            if let Some(default) = field.when_absent()? {
                let seed = SlotSeed(&mut slots, field.position);
                Tracker::default().read_part(abridged, default.get(), seed)?;
            }
        }
        Ok(())
    }
}

/// One named argument.
pub(super) struct Field {
    name: String,
    /// The position of its parameter among all parameters, including injected ones.
    position: usize,
    required: bool,
    /// Whether its type has a value for an absent argument, as an `Option` does.
    is_option: bool,
    fallback: Option<Fallback>,
}

impl Field {
    /// Fails if the argument's default does not fit the parameter's type.
    pub(super) fn new(arg: &Arg, position: usize, role: &ParameterRole) -> Result<Self, String> {
        if let Some(Fallback::Value(default)) = &arg.fallback
            && let ParameterRole::Argument { accepts, .. } = role
        {
            accepts(default.get()).map_err(|why| {
                format!("the default of `{}` does not fit its type: {why}", arg.name)
            })?;
        }
        Ok(Self {
            name: arg.name.clone(),
            position,
            required: is_required(arg, role),
            is_option: matches!(role, ParameterRole::Argument { optional: true, .. }),
            fallback: arg.fallback.clone(),
        })
    }

    /// Returns the field's bit in a set of parameters.
    fn bit(&self) -> u32 {
        1 << self.position
    }

    /// Returns the default to decode if the argument is left out. Fails if it is required.
    fn when_absent(&self) -> serde_json::Result<Option<RawJson>> {
        if self.required {
            return Err(Error::custom(format_args!("`{}` is missing", self.name)));
        }
        let default = self.fallback.as_ref().map(|fallback| fallback.value()).transpose()?;
        // A default of `None` is written as null, which an `Option<Option<T>>` reads as
        // `Some(None)`.
        Ok(default.filter(|default| !(self.is_option && default.get() == "null")))
    }
}

/// Returns whether a caller must send the argument, because it has no default and is no `Option`.
pub(super) fn is_required(arg: &Arg, role: &ParameterRole) -> bool {
    arg.fallback.is_none() && matches!(role, ParameterRole::Argument { optional: false, .. })
}

/// The parameters being filled, without the markers that name their kinds.
trait Slots {
    fn fill<'de, D: Deserializer<'de>>(
        &mut self,
        position: usize,
        value: D,
    ) -> Result<(), D::Error>;
}

struct TypedSlots<'a, P: Parameters<Mode, Kinds>, Mode, Kinds>(&'a mut P::Slots);

impl<P: Parameters<Mode, Kinds>, Mode, Kinds> Slots for TypedSlots<'_, P, Mode, Kinds> {
    fn fill<'de, D: Deserializer<'de>>(
        &mut self,
        position: usize,
        value: D,
    ) -> Result<(), D::Error> {
        P::fill(self.0, position, value)
    }
}

/// Decodes a value into the parameter at a position.
struct SlotSeed<'a, S>(&'a mut S, usize);

impl<'de, S: Slots> DeserializeSeed<'de> for SlotSeed<'_, S> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<(), D::Error> {
        self.0.fill(self.1, value)
    }
}

/// Decodes an object of named arguments, and returns a bit for each parameter that it filled.
struct ObjectSeed<'a, S> {
    fields: &'a [Field],
    slots: &'a mut S,
}

impl<'de, S: Slots> DeserializeSeed<'de> for ObjectSeed<'_, S> {
    type Value = u32;

    fn deserialize<D: Deserializer<'de>>(self, object: D) -> Result<u32, D::Error> {
        object.deserialize_map(self)
    }
}

impl<'de, S: Slots> Visitor<'de> for ObjectSeed<'_, S> {
    type Value = u32;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<u32, A::Error> {
        let mut seen = 0;
        while let Some(key) = map.next_key_seed(KeySeed(self.fields))? {
            match key {
                KeyMatch::Field(field) if seen & field.bit() == 0 => {
                    seen |= field.bit();
                    map.next_value_seed(SlotSeed(&mut *self.slots, field.position))?;
                }
                KeyMatch::Field(_) => return Err(Error::custom("a key stands twice")),
                KeyMatch::Respelling => _ = map.next_value::<IgnoredAny>()?,
                // Hosts add keys of their own to every call. Skipping one as raw text, unlike
                // ignoring it, does not send the call down the slow path.
                KeyMatch::Unknown => _ = map.next_value::<&RawValue>()?,
            }
        }
        Ok(seen)
    }
}

/// Looks a key up without copying it.
struct KeySeed<'a>(&'a [Field]);

/// What a key of the arguments names.
enum KeyMatch<'a> {
    Field(&'a Field),
    /// The key differs from a field's name only in case or separators.
    Respelling,
    Unknown,
}

impl<'de, 'a> DeserializeSeed<'de> for KeySeed<'a> {
    type Value = KeyMatch<'a>;

    fn deserialize<D: Deserializer<'de>>(self, key: D) -> Result<KeyMatch<'a>, D::Error> {
        key.deserialize_str(self)
    }
}

impl<'a> Visitor<'_> for KeySeed<'a> {
    type Value = KeyMatch<'a>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a key")
    }

    fn visit_str<E>(self, key: &str) -> Result<KeyMatch<'a>, E> {
        Ok(match self.0.iter().find(|field| field.name == key) {
            Some(field) => KeyMatch::Field(field),
            None if self.0.iter().any(|field| is_respelling(key, &field.name)) => {
                KeyMatch::Respelling
            }
            None => KeyMatch::Unknown,
        })
    }
}
