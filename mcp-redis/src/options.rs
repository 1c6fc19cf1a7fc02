use std::sync::Arc;
use std::time::Duration;

use tandem_mcp_transport::Error;

use crate::Redis;
use crate::connection::Connections;

/// How to connect to Redis.
///
/// ```no_run
/// # use tandem_mcp_redis::Redis;
/// # async fn connect() -> Result<(), Box<dyn std::error::Error>> {
/// let options = Redis::options().prefix("staging").root_certificate(std::fs::read("ca.pem")?);
/// let redis = options.connect("rediss://redis.example.com").await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct RedisOptions {
    prefix: String,
    pub(crate) timeout: Duration,
    pub(crate) root_certificate: Option<Vec<u8>>,
}

impl Default for RedisOptions {
    fn default() -> Self {
        Self { prefix: "mcp".to_owned(), timeout: Duration::from_secs(3), root_certificate: None }
    }
}

impl RedisOptions {
    /// Starts every key with this rather than `mcp`, to keep deployments of one server apart.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self { prefix: prefix.into(), ..self }
    }

    /// How long an operation may take before Redis counts as down. Three seconds by default.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Trusts these certificates, in PEM, rather than the system's.
    pub fn root_certificate(self, pem: impl Into<Vec<u8>>) -> Self {
        Self { root_certificate: Some(pem.into()), ..self }
    }

    /// Connects as [`Redis::connect`] does. It fails now if the address or the password is wrong.
    pub async fn connect(self, url: &str) -> Result<Redis, Error> {
        let connections = Arc::new(Connections::open(url, &self).await?);
        Ok(Redis { connections, prefix: self.prefix.into() })
    }
}
