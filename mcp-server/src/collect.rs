//! Collecting into ordered maps and sets without the cost in build time.
//!
//! Their `FromIterator` sorts first, and compiles that sort anew for each type of iterator. Each
//! copy adds 8 KB to every server, for maps that have a handful of entries. For the same reason,
//! sorts by a position use `sort_by_cached_key`, which compiles one sort for all types of item.

/// Adds [`collect_small`](Self::collect_small) to iterators.
pub(crate) trait CollectSmall: Iterator + Sized {
    /// Collects by inserting one item at a time.
    fn collect_small<C: Default + Extend<Self::Item>>(self) -> C {
        let mut collection = C::default();
        collection.extend(self);
        collection
    }
}

impl<I: Iterator> CollectSmall for I {}
