use std::time::Duration;

/// Bounds that hold on every transport, for servers and clients alike.
///
/// ```
/// use tandem_mcp_transport::Limits;
///
/// let limits = Limits::default().message_size(64 << 20);
/// assert_eq!((limits.message_size, limits.json_depth), (64 << 20, 128));
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// The most bytes in one message, in either direction.
    pub message_size: usize,
    /// How deep arrays and objects may nest in a message, up to 1,024. serde_json decodes no single value
    /// deeper than 128, whatever this says.
    pub json_depth: usize,
    /// How many handlers run at once for one stdio connection or session.
    pub handlers_per_connection: usize,
    /// How many bytes of further requests wait for their turn. Past that they are refused.
    pub request_queue_size: usize,
    /// How long accepted requests may take to finish when a server stops.
    pub drain_timeout: Duration,
    /// How long a handler waits for an HTTP client that does not read. Then its call is cancelled.
    pub write_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            message_size: 16 << 20,
            json_depth: 128,
            handlers_per_connection: 1024,
            request_queue_size: 64 << 20,
            drain_timeout: Duration::from_secs(10),
            write_timeout: Duration::from_secs(600),
        }
    }
}

impl Limits {
    /// Sets `message_size`.
    pub fn message_size(self, message_size: usize) -> Self {
        Self { message_size, ..self }
    }

    /// Sets `json_depth`.
    pub fn json_depth(self, json_depth: usize) -> Self {
        Self { json_depth, ..self }
    }

    /// Sets `handlers_per_connection`, to one at least.
    pub fn handlers_per_connection(self, handlers: usize) -> Self {
        Self { handlers_per_connection: handlers.max(1), ..self }
    }

    /// Sets `request_queue_size`.
    pub fn request_queue_size(self, request_queue_size: usize) -> Self {
        Self { request_queue_size, ..self }
    }

    /// Sets `drain_timeout`.
    pub fn drain_timeout(self, drain_timeout: Duration) -> Self {
        Self { drain_timeout, ..self }
    }

    /// Sets `write_timeout`.
    pub fn write_timeout(self, write_timeout: Duration) -> Self {
        Self { write_timeout, ..self }
    }
}

/// Says that `what` has passed the `message_size`.
#[cfg(any(feature = "child", feature = "http-server"))]
pub(crate) fn past_message_size(what: &str, limit: usize) -> String {
    format!("{what} is larger than the message_size of {limit} bytes")
}
