//! The layer over serde_json that gives visitors the long strings in place of their placeholders.
//!
//! It wraps everything through which a string can reach a visitor. Keys are never cut.

use std::borrow::Cow;
use std::fmt;

use serde::de::{
    DeserializeSeed, Deserializer, EnumAccess, Error, MapAccess, SeqAccess, VariantAccess, Visitor,
};

use super::Abridged;

/// A deserializer, visitor, seed or container whose strings are restored.
pub(super) struct Restoring<'de, T> {
    inner: T,
    abridged: &'de Abridged<'de>,
}

impl<'de, T> Restoring<'de, T> {
    #[inline]
    pub(super) fn new(inner: T, abridged: &'de Abridged<'de>) -> Self {
        Self { inner, abridged }
    }
}

type Name = &'static str;

/// Defines methods that serde_json never answers with a string.
macro_rules! forward {
    ($($method:ident($($name:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(
            self,
            $($name: $type,)*
            visitor: V,
        ) -> Result<V::Value, Self::Error> {
            self.inner.$method($($name,)* visitor)
        }
    )*};
}

/// Defines methods whose value may be a string, or hold one.
macro_rules! forward_restoring {
    ($($method:ident($($name:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(
            self,
            $($name: $type,)*
            visitor: V,
        ) -> Result<V::Value, Self::Error> {
            self.inner.$method($($name,)* Restoring::new(visitor, self.abridged))
        }
    )*};
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Restoring<'de, D> {
    type Error = D::Error;

    forward! {
        deserialize_bool() deserialize_f32() deserialize_f64()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_unit() deserialize_unit_struct(name: Name) deserialize_ignored_any()
    }

    forward_restoring! {
        deserialize_any() deserialize_option() deserialize_seq() deserialize_map()
        deserialize_char() deserialize_str() deserialize_string() deserialize_identifier()
        deserialize_bytes() deserialize_byte_buf()
        deserialize_tuple(length: usize)
        deserialize_tuple_struct(name: Name, length: usize)
        deserialize_newtype_struct(name: Name)
        deserialize_struct(name: Name, fields: &'static [Name])
        deserialize_enum(name: Name, variants: &'static [Name])
    }
}

macro_rules! forward_visits {
    ($($method:ident($($name:ident: $type:ty)?))*) => {$(
        #[inline]
        fn $method<E: Error>(self $(, $name: $type)?) -> Result<V::Value, E> {
            self.inner.$method($($name)?)
        }
    )*};
}

/// This forwards only the `visit_*` methods that serde_json can call from the methods in
/// `forward_restoring!`.
impl<'de, V: Visitor<'de>> Visitor<'de> for Restoring<'de, V> {
    type Value = V::Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.inner.expecting(formatter)
    }

    forward_visits! {
        visit_unit() visit_none() visit_bool(value: bool)
        visit_i64(value: i64) visit_u64(value: u64) visit_f64(value: f64)
        visit_i128(value: i128) visit_u128(value: u128)
        visit_str(value: &str) visit_string(value: String) visit_bytes(value: &[u8])
    }

    #[inline]
    fn visit_borrowed_str<E: Error>(self, lent: &'de str) -> Result<V::Value, E> {
        match self.abridged.restore(lent) {
            Cow::Borrowed(value) => self.inner.visit_borrowed_str(value),
            Cow::Owned(value) => self.inner.visit_string(value),
        }
    }

    fn visit_borrowed_bytes<E: Error>(self, lent: &'de [u8]) -> Result<V::Value, E> {
        match str::from_utf8(lent).map(|lent| self.abridged.restore(lent)) {
            Ok(Cow::Borrowed(value)) => self.inner.visit_borrowed_bytes(value.as_bytes()),
            Ok(Cow::Owned(value)) => self.inner.visit_byte_buf(value.into_bytes()),
            Err(_) => self.inner.visit_borrowed_bytes(lent),
        }
    }

    #[inline]
    fn visit_some<D: Deserializer<'de>>(self, value: D) -> Result<V::Value, D::Error> {
        self.inner.visit_some(Restoring::new(value, self.abridged))
    }

    #[inline]
    fn visit_newtype_struct<D: Deserializer<'de>>(self, value: D) -> Result<V::Value, D::Error> {
        self.inner.visit_newtype_struct(Restoring::new(value, self.abridged))
    }

    #[inline]
    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<V::Value, A::Error> {
        self.inner.visit_seq(Restoring::new(items, self.abridged))
    }

    #[inline]
    fn visit_map<A: MapAccess<'de>>(self, members: A) -> Result<V::Value, A::Error> {
        self.inner.visit_map(Restoring::new(members, self.abridged))
    }

    #[inline]
    fn visit_enum<A: EnumAccess<'de>>(self, variant: A) -> Result<V::Value, A::Error> {
        self.inner.visit_enum(Restoring::new(variant, self.abridged))
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Restoring<'de, S> {
    type Value = S::Value;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<S::Value, D::Error> {
        self.inner.deserialize(Restoring::new(value, self.abridged))
    }
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Restoring<'de, A> {
    type Error = A::Error;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        self.inner.next_element_seed(Restoring::new(seed, self.abridged))
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Restoring<'de, A> {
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
        self.inner.next_value_seed(Restoring::new(seed, self.abridged))
    }
}

impl<'de, A: EnumAccess<'de>> EnumAccess<'de> for Restoring<'de, A> {
    type Error = A::Error;
    type Variant = Restoring<'de, A::Variant>;

    fn variant_seed<S: DeserializeSeed<'de>>(
        self,
        seed: S,
    ) -> Result<(S::Value, Self::Variant), A::Error> {
        let (name, variant) = self.inner.variant_seed(Restoring::new(seed, self.abridged))?;
        Ok((name, Restoring::new(variant, self.abridged)))
    }
}

impl<'de, A: VariantAccess<'de>> VariantAccess<'de> for Restoring<'de, A> {
    type Error = A::Error;

    fn unit_variant(self) -> Result<(), A::Error> {
        self.inner.unit_variant()
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, A::Error> {
        self.inner.newtype_variant_seed(Restoring::new(seed, self.abridged))
    }

    forward_restoring! {
        tuple_variant(length: usize)
        struct_variant(fields: &'static [Name])
    }
}
