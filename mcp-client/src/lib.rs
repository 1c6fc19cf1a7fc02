//! Model Context Protocol clients for Tandem.
