//! The client, against our own server and against scripted peers.

mod answers;
mod calls;
#[cfg(target_os = "linux")]
mod children;
mod eras;
mod http;
mod lists;
mod messages;
mod network;
mod peers;
mod questions;
mod sessions;
mod splits;
mod subscriptions;
mod ways;
