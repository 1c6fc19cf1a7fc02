//! The client, against our own server and against scripted peers.

mod ways;
