//! Model Context Protocol servers for Tandem.
