//! JSON-RPC frames and Model Context Protocol types for Tandem.
