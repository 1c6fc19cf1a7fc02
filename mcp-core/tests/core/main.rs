//! Frames, the writer and the mirrored headers, without any I/O.

mod frames;
mod mirror;
mod writer;
