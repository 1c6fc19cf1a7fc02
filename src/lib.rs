//! Model Context Protocol servers and clients.
