//! Tests of frames, the JSON writer, the result encoder and mirrored headers, without any I/O.

mod frames;
mod headers;
mod long_strings;
mod replies;
mod writer;
