//! Remembers what has been derived from a type, so that a call does not derive it again.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;

pub(super) struct TypeCache<V>(RwLock<BTreeMap<TypeId, Arc<V>>>);

impl<V> TypeCache<V> {
    pub(super) const fn new() -> Self {
        Self(RwLock::new(BTreeMap::new()))
    }

    /// Returns the value for `T`. `derive` runs a user's `JsonSchema`, so no lock is held then.
    pub(super) fn get_or_derive<T: 'static>(
        &self,
        derive: impl FnOnce() -> Result<V, String>,
    ) -> Result<Arc<V>, String> {
        if let Some(value) = self.0.read().get(&TypeId::of::<T>()) {
            return Ok(value.clone());
        }
        let value = Arc::new(derive()?);
        Ok(self.0.write().entry(TypeId::of::<T>()).or_insert(value).clone())
    }
}
