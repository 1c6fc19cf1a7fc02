//! The rules of [`ServerBuilder::map_error`](crate::ServerBuilder::map_error).

use std::error::Error as StdError;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::error::HandlerError;

/// Says what the caller learns about the errors of one type.
pub(crate) struct ErrorRule {
    /// Returns how many errors wrap the one of the rule's type, if there is one.
    depth: fn(&HandlerError) -> Option<usize>,
    map: Box<Map>,
}

type Map = dyn Fn(&HandlerError) -> Option<HandlerError> + Send + Sync;

impl ErrorRule {
    pub(crate) fn new<E: StdError + Send + Sync + 'static>(
        map: impl Fn(&E) -> Option<HandlerError> + Send + Sync + 'static,
    ) -> Self {
        Self {
            depth: |error| error.find::<E>().map(|(depth, _)| depth),
            map: Box::new(move |error| map(error.downcast_ref()?)),
        }
    }

    /// Returns the error to answer with. The rule for the outermost error is asked first, and rules
    /// for the same error are asked in the order of `rules`.
    pub(crate) fn apply<'a>(
        rules: impl Iterator<Item = &'a Self>,
        error: HandlerError,
    ) -> HandlerError {
        // A parked or detached handler ends outside of any request, where no panic is caught.
        let mapped = catch_unwind(AssertUnwindSafe(|| {
            // A rule's catch-all arm must not turn a scope challenge into plain text.
            let error = error.protocol_error().unwrap_or(error);
            let mut matching =
                Vec::from_iter(rules.filter_map(|rule| Some(((rule.depth)(&error)?, rule))));
            matching.sort_by_cached_key(|(depth, _)| *depth);
            matching.into_iter().find_map(|(_, rule)| (rule.map)(&error)).unwrap_or(error)
        }));
        mapped.unwrap_or_else(|panic| HandlerError::panic(&*panic))
    }
}
