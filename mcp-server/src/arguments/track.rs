//! A layer over serde_json's deserializer that notices what a type skips, and where it fails.
//!
//! Scalars and keys go straight through, and nothing is recorded until something is skipped or
//! fails, so well-formed arguments pay almost nothing.
//!
//! It also makes `null` reach an `Option<Option<T>>` as `Some(None)`, where serde gives `None`.

use std::any::type_name;
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fmt;
use std::marker::PhantomData;

use serde::de::value::UnitDeserializer;
use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, EnumAccess, Error, MapAccess, SeqAccess,
    VariantAccess, Visitor,
};
use tandem_mcp_core::json::Abridged;

/// The position of a value in each enclosing array or object, outermost first.
pub(super) type Positions = Vec<usize>;

/// Returns whether this is the name of an `Option<Option<T>>`. serde offers no other way to tell
/// before the outer `Option` has consumed the `null`.
#[inline]
pub(super) fn is_nested_option(type_name: &str) -> bool {
    type_name.starts_with("core::option::Option<core::option::Option<")
}

/// Decodes one JSON text, and records what happened on the way.
#[derive(Default)]
pub(crate) struct Tracker {
    may_have_skipped_key: Cell<bool>,
    /// After a failure, this holds its position in each enclosing array or object, innermost first.
    failure_path: RefCell<Vec<usize>>,
    /// The nulls that serde will buffer for an `Option<Option<T>>`.
    explicit_nulls: BTreeSet<Positions>,
    /// The position of the current value. It is kept only if there are explicit nulls.
    current: RefCell<Positions>,
}

impl Tracker {
    /// Creates a tracker that has serde buffer the nulls at these positions as `Some(None)`.
    pub(super) fn with_explicit_nulls(explicit_nulls: BTreeSet<Positions>) -> Self {
        Self { explicit_nulls, ..Self::default() }
    }

    /// Decodes `text` as a `T`.
    pub(crate) fn read<T: DeserializeOwned>(&self, text: &str) -> serde_json::Result<T> {
        self.read_part(&Abridged::default(), text, PhantomData)
    }

    /// Decodes `text` with `seed`. If it is a part of `abridged`, its long strings come from there.
    pub(crate) fn read_part<'de, S: DeserializeSeed<'de>>(
        &self,
        abridged: &'de Abridged<'de>,
        text: &'de str,
        seed: S,
    ) -> serde_json::Result<S::Value> {
        let mut json = serde_json::Deserializer::from_str(abridged.shorten(text));
        seed.deserialize(self.over(abridged.restoring(&mut json)))
    }

    /// Records that a key may have been dropped.
    fn note_skipped_key(&self) {
        self.may_have_skipped_key.set(true);
    }

    /// Returns whether the type ignored a value, or buffered one so that it could do so unseen.
    pub(super) fn may_have_skipped_key(&self) -> bool {
        self.may_have_skipped_key.get()
    }

    /// Returns the positions that lead to the value that failed, outermost first.
    pub(super) fn into_failure_path(self) -> impl Iterator<Item = usize> {
        self.failure_path.into_inner().into_iter().rev()
    }

    #[inline]
    fn over<T>(&self, inner: T) -> Tracked<'_, T> {
        Tracked { inner, tracker: self }
    }

    /// Runs `read` for the child at `position`.
    #[inline]
    fn at<T, E>(&self, position: usize, read: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        let tracks_position = !self.explicit_nulls.is_empty();
        if tracks_position {
            self.current.borrow_mut().push(position);
        }
        let result = read();
        if tracks_position {
            self.current.borrow_mut().pop();
        }
        if result.is_err() {
            self.failed_at(position);
        }
        result
    }

    #[cold]
    fn failed_at(&self, position: usize) {
        self.failure_path.borrow_mut().push(position);
    }
}

/// A deserializer, visitor, seed or enum whose children are tracked too.
struct Tracked<'w, T> {
    inner: T,
    tracker: &'w Tracker,
}

/// An array or object, with the count of the values read from it.
struct Counted<'w, T> {
    inner: T,
    tracker: &'w Tracker,
    position: usize,
}

macro_rules! forward_scalars {
    ($($method:ident)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
            self.inner.$method(visitor)
        }
    )*};
}

macro_rules! forward_containers {
    ($($method:ident($($name:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(
            self,
            $($name: $type,)*
            visitor: V,
        ) -> Result<V::Value, Self::Error> {
            self.inner.$method($($name,)* self.tracker.over(visitor))
        }
    )*};
}

type Names = &'static [&'static str];

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Tracked<'_, D> {
    type Error = D::Error;

    /// Tagged enums and flattened structs fill their buffers through this method, and may then drop
    /// keys without a trace.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.tracker.note_skipped_key();
        if self.tracker.explicit_nulls.is_empty() {
            self.inner.deserialize_any(visitor)
        } else {
            self.inner.deserialize_any(self.tracker.over(visitor))
        }
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        // A user's own visitor for such a type already gives `null` its meaning.
        if is_nested_option(type_name::<V::Value>()) && type_name::<V>().starts_with("serde") {
            visitor.visit_some(self)
        } else {
            self.inner.deserialize_option(self.tracker.over(visitor))
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.tracker.note_skipped_key();
        self.inner.deserialize_ignored_any(visitor)
    }

    /// Reads an object only: serde would also fill the fields from an array, by position.
    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: Names,
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        self.deserialize_map(visitor)
    }

    #[inline]
    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        self.inner.deserialize_unit_struct(name, visitor)
    }

    forward_scalars! {
        deserialize_bool deserialize_char deserialize_f32 deserialize_f64 deserialize_unit
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128
        deserialize_str deserialize_string deserialize_bytes deserialize_byte_buf
        deserialize_identifier
    }

    forward_containers! {
        deserialize_seq()
        deserialize_map()
        deserialize_tuple(length: usize)
        deserialize_tuple_struct(name: &'static str, length: usize)
        deserialize_newtype_struct(name: &'static str)
        deserialize_enum(name: &'static str, variants: Names)
    }
}

macro_rules! forward_visits {
    ($($method:ident($type:ty))*) => {$(
        fn $method<E: Error>(self, value: $type) -> Result<V::Value, E> {
            self.inner.$method(value)
        }
    )*};
}

/// This has only the methods that serde_json calls for a container, or for a value of any type.
impl<'de, V: Visitor<'de>> Visitor<'de> for Tracked<'_, V> {
    type Value = V::Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.inner.expecting(formatter)
    }

    forward_visits! {
        visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64)
        visit_str(&str) visit_borrowed_str(&'de str) visit_string(String)
    }

    fn visit_unit<E: Error>(self) -> Result<V::Value, E> {
        if self.tracker.explicit_nulls.contains(&*self.tracker.current.borrow()) {
            self.inner.visit_some(UnitDeserializer::new())
        } else {
            self.inner.visit_unit()
        }
    }

    #[inline]
    fn visit_none<E: Error>(self) -> Result<V::Value, E> {
        self.inner.visit_none()
    }

    #[inline]
    fn visit_some<D: Deserializer<'de>>(self, value: D) -> Result<V::Value, D::Error> {
        self.inner.visit_some(self.tracker.over(value))
    }

    #[inline]
    fn visit_newtype_struct<D: Deserializer<'de>>(self, value: D) -> Result<V::Value, D::Error> {
        self.inner.visit_newtype_struct(self.tracker.over(value))
    }

    #[inline]
    fn visit_seq<A: SeqAccess<'de>>(self, inner: A) -> Result<V::Value, A::Error> {
        self.inner.visit_seq(Counted { inner, tracker: self.tracker, position: 0 })
    }

    #[inline]
    fn visit_map<A: MapAccess<'de>>(self, inner: A) -> Result<V::Value, A::Error> {
        self.inner.visit_map(Counted { inner, tracker: self.tracker, position: 0 })
    }

    #[inline]
    fn visit_enum<A: EnumAccess<'de>>(self, access: A) -> Result<V::Value, A::Error> {
        // The content of a variant is the first value of an object.
        self.tracker.at(0, || self.inner.visit_enum(self.tracker.over(access)))
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Tracked<'_, S> {
    type Value = S::Value;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<S::Value, D::Error> {
        self.inner.deserialize(self.tracker.over(value))
    }
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Counted<'_, A> {
    type Error = A::Error;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        self.position += 1;
        self.tracker.at(self.position - 1, || self.inner.next_element_seed(self.tracker.over(seed)))
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Counted<'_, A> {
    type Error = A::Error;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        self.inner.next_key_seed(seed)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        self.position += 1;
        self.tracker.at(self.position - 1, || self.inner.next_value_seed(self.tracker.over(seed)))
    }
}

impl<'de, 'w, A: EnumAccess<'de>> EnumAccess<'de> for Tracked<'w, A> {
    type Error = A::Error;
    type Variant = Tracked<'w, A::Variant>;

    fn variant_seed<S: DeserializeSeed<'de>>(
        self,
        seed: S,
    ) -> Result<(S::Value, Self::Variant), A::Error> {
        let (name, variant) = self.inner.variant_seed(seed)?;
        Ok((name, self.tracker.over(variant)))
    }
}

impl<'de, A: VariantAccess<'de>> VariantAccess<'de> for Tracked<'_, A> {
    type Error = A::Error;

    fn unit_variant(self) -> Result<(), A::Error> {
        self.inner.unit_variant()
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, A::Error> {
        self.inner.newtype_variant_seed(self.tracker.over(seed))
    }

    forward_containers! {
        tuple_variant(length: usize)
        struct_variant(fields: Names)
    }
}
