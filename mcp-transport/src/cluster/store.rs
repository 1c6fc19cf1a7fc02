use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

use crate::Error;

/// Where an entry stands in its log. It is never 0, and later entries have greater ones.
pub type Position = u64;

/// What the instances of a server share: records and logs, both of which expire.
///
/// Each operation touches one key, and is atomic. It fails within seconds if the store cannot be
/// reached: an outage must never look like a missing key.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// A record's value. With `renew` the record then lasts that long from now.
    async fn get(&self, key: &str, renew: Option<Duration>) -> Result<Option<Bytes>, Error>;

    /// Writes a record.
    async fn put(&self, key: &str, value: Bytes, lifetime: Duration) -> Result<(), Error>;

    /// Writes a record only if its value is `old`, and keeps its expiry. False if it is not.
    async fn replace(&self, key: &str, old: &[u8], new: Bytes) -> Result<bool, Error>;

    /// Removes a record or a log.
    async fn remove(&self, key: &str) -> Result<(), Error>;

    /// Adds an entry to a log, which then lasts for `lifetime` from now.
    ///
    /// Positions go on growing even after the log has expired. A store that retries may add the
    /// entry twice.
    async fn append(&self, key: &str, entry: Bytes, lifetime: Duration) -> Result<Position, Error>;

    /// The entries of a log that follow `after`, in order; of many, only the first so many.
    ///
    /// If there are none, it waits up to `wait` for one. Each instance has two such waits open.
    async fn read(
        &self,
        key: &str,
        after: Position,
        wait: Duration,
    ) -> Result<Vec<(Position, Bytes)>, Error>;

    /// Drops the entries of a log up to `through`, that one included.
    async fn trim(&self, key: &str, through: Position) -> Result<(), Error>;
}
