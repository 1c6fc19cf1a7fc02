//! Model Context Protocol servers for Tandem.

mod arguments;
mod schema;
mod uri_template;
