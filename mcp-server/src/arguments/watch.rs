//! A thin layer over serde_json's deserializer that notices what a type passes over.
//!
//! Scalars and keys go straight through, and nothing is recorded until something is skipped or
//! fails, so well-formed arguments pay almost nothing.

use std::cell::{Cell, RefCell};
use std::fmt;

use serde::de::{
    DeserializeSeed, Deserializer, EnumAccess, Error, MapAccess, SeqAccess, VariantAccess, Visitor,
};

/// What one pass over a JSON text noticed.
#[derive(Default)]
pub(crate) struct Watch {
    doubt: Cell<bool>,
    /// After a failure, its position in each enclosing array or object, innermost first.
    trail: RefCell<Vec<usize>>,
}

impl Watch {
    /// Decodes `text` with `seed`.
    pub(crate) fn read<'de, S: DeserializeSeed<'de>>(
        &self,
        text: &'de str,
        seed: S,
    ) -> serde_json::Result<S::Value> {
        seed.deserialize(self.over(&mut serde_json::Deserializer::from_str(text)))
    }

    /// Records that a key may have been dropped.
    fn doubt(&self) {
        self.doubt.set(true);
    }

    pub(super) fn has_doubt(&self) -> bool {
        self.doubt.get()
    }

    /// The positions that lead to the value that failed, outermost first.
    pub(super) fn into_trail(self) -> impl Iterator<Item = usize> {
        self.trail.into_inner().into_iter().rev()
    }

    #[inline]
    fn over<T>(&self, inner: T) -> Watched<'_, T> {
        Watched { inner, watch: self }
    }

    #[cold]
    fn failed_at(&self, position: usize) {
        self.trail.borrow_mut().push(position);
    }
}

/// A deserializer, visitor, seed or enum whose children are watched too.
struct Watched<'w, T> {
    inner: T,
    watch: &'w Watch,
}

/// An array or object, with the count of the values read from it.
struct Counted<'w, T> {
    inner: T,
    watch: &'w Watch,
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
            self.inner.$method($($name,)* self.watch.over(visitor))
        }
    )*};
}

type Names = &'static [&'static str];

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Watched<'_, D> {
    type Error = D::Error;

    /// Tagged enums and flattened structs buffer through here, and drop keys out of sight.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.watch.doubt();
        self.inner.deserialize_any(visitor)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.watch.doubt();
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
        deserialize_option()
        deserialize_seq()
        deserialize_map()
        deserialize_tuple(length: usize)
        deserialize_tuple_struct(name: &'static str, length: usize)
        deserialize_newtype_struct(name: &'static str)
        deserialize_enum(name: &'static str, variants: Names)
    }
}

/// Has only the methods that serde_json calls for a container.
impl<'de, V: Visitor<'de>> Visitor<'de> for Watched<'_, V> {
    type Value = V::Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.inner.expecting(formatter)
    }

    #[inline]
    fn visit_none<E: Error>(self) -> Result<V::Value, E> {
        self.inner.visit_none()
    }

    #[inline]
    fn visit_some<D: Deserializer<'de>>(self, value: D) -> Result<V::Value, D::Error> {
        self.inner.visit_some(self.watch.over(value))
    }

    #[inline]
    fn visit_newtype_struct<D: Deserializer<'de>>(self, value: D) -> Result<V::Value, D::Error> {
        self.inner.visit_newtype_struct(self.watch.over(value))
    }

    #[inline]
    fn visit_seq<A: SeqAccess<'de>>(self, inner: A) -> Result<V::Value, A::Error> {
        self.inner.visit_seq(Counted { inner, watch: self.watch, position: 0 })
    }

    #[inline]
    fn visit_map<A: MapAccess<'de>>(self, inner: A) -> Result<V::Value, A::Error> {
        self.inner.visit_map(Counted { inner, watch: self.watch, position: 0 })
    }

    #[inline]
    fn visit_enum<A: EnumAccess<'de>>(self, access: A) -> Result<V::Value, A::Error> {
        // The content of a variant is the first value of an object.
        self.inner.visit_enum(self.watch.over(access)).inspect_err(|_| self.watch.failed_at(0))
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Watched<'_, S> {
    type Value = S::Value;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<S::Value, D::Error> {
        self.inner.deserialize(self.watch.over(value))
    }
}

impl<A> Counted<'_, A> {
    #[inline]
    fn count<T, E>(&mut self, read: Result<T, E>) -> Result<T, E> {
        if read.is_err() {
            self.watch.failed_at(self.position);
        }
        self.position += 1;
        read
    }
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Counted<'_, A> {
    type Error = A::Error;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        let read = self.inner.next_element_seed(self.watch.over(seed));
        self.count(read)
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
        let read = self.inner.next_value_seed(self.watch.over(seed));
        self.count(read)
    }
}

impl<'de, 'w, A: EnumAccess<'de>> EnumAccess<'de> for Watched<'w, A> {
    type Error = A::Error;
    type Variant = Watched<'w, A::Variant>;

    fn variant_seed<S: DeserializeSeed<'de>>(
        self,
        seed: S,
    ) -> Result<(S::Value, Self::Variant), A::Error> {
        let (name, variant) = self.inner.variant_seed(seed)?;
        Ok((name, self.watch.over(variant)))
    }
}

impl<'de, A: VariantAccess<'de>> VariantAccess<'de> for Watched<'_, A> {
    type Error = A::Error;

    fn unit_variant(self) -> Result<(), A::Error> {
        self.inner.unit_variant()
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, A::Error> {
        self.inner.newtype_variant_seed(self.watch.over(seed))
    }

    forward_containers! {
        tuple_variant(length: usize)
        struct_variant(fields: Names)
    }
}
