use std::fmt;
use std::sync::Arc;

/// The secrets that the instances of a replaying server share. A request that may be replayed has
/// them among its extensions.
#[derive(Clone)]
pub struct ReplaySecrets(pub(crate) Arc<[Vec<u8>]>);

impl ReplaySecrets {
    /// The secret that seals, and then those that only open.
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().map(Vec::as_slice)
    }
}

impl fmt::Debug for ReplaySecrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ReplaySecrets(..)")
    }
}
