//! Both sides of authorization, against an issuer of our own on loopback.

mod discovery;
mod issuer;
mod logging_in;
mod notes;
mod refreshing;
mod scopes;
mod token_file;
mod verifying;
