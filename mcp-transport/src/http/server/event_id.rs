//! The ids of the events on a session's streams, which clients send back as `Last-Event-ID`.

use std::fmt;

use crate::RoutedId;

const BROADCASTS: &str = "news";

/// The id of an event, written as `{stream}-{number}`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct EventId {
    pub(super) stream: StreamId,
    pub(super) number: u64,
}

/// Names a stream within its session, and says where its events are kept.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum StreamId {
    /// A stream whose log is in this process. Its events are counted from 0.
    Local(u64),
    /// A call's stream, which its owner writes to the store. Its events are counted from 0.
    Stored(RoutedId<u64>),
    /// The standalone stream of a clustered session. An event's number is the position of the
    /// broadcast that it comes from.
    Broadcasts,
}

impl EventId {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (stream, number) = text.split_once('-')?;
        Some(StreamId::parse(stream)?.event(number.parse().ok()?))
    }
}

impl StreamId {
    /// Returns the id of this stream's event with the given number.
    pub(super) fn event(self, number: u64) -> EventId {
        EventId { stream: self, number }
    }

    fn parse(text: &str) -> Option<Self> {
        if text == BROADCASTS {
            return Some(Self::Broadcasts);
        }
        match RoutedId::parse(text) {
            Some(id) => Some(Self::Stored(RoutedId::new(id.owner, id.local.parse().ok()?))),
            None => text.parse().ok().map(Self::Local),
        }
    }
}

impl fmt::Display for EventId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.stream.fmt(f)?;
        f.write_str("-")?;
        self.number.fmt(f)
    }
}

impl fmt::Display for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(number) => number.fmt(f),
            Self::Stored(id) => id.fmt(f),
            Self::Broadcasts => f.write_str(BROADCASTS),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_id_is_read_back_as_it_was_written() {
        for text in ["3-0", "53c017ecece5d4b3.12-7", "news-1886327447552"] {
            assert_eq!(EventId::parse(text).unwrap().to_string(), text);
        }
    }

    #[test]
    fn other_text_is_no_id() {
        for text in ["", "3", "3-", "-3", "news-x", "abc.1-2", "53c017ecece5d4b3.x-2"] {
            assert_eq!(EventId::parse(text), None, "{text}");
        }
    }
}
