//! Attribute macros for Tandem's Model Context Protocol servers.
