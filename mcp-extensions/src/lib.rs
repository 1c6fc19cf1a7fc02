//! The official extensions of the Model Context Protocol. Programs use this crate through the
//! features `tasks`, `apps` and `skills` of `tandem-mcp`.
//!
//! It uses only what any other extension can: the public API of the server and of the client.

#[cfg(feature = "apps")]
pub mod apps;
#[cfg(all(feature = "skills", any(feature = "client", feature = "server")))]
pub mod skills;
#[cfg(feature = "tasks")]
pub mod tasks;

#[cfg(doctest)]
mod guides {
    #[doc = include_str!("../../docs/apps.md")]
    struct Apps;
    #[doc = include_str!("../../docs/skills.md")]
    struct Skills;
    #[doc = include_str!("../../docs/tasks.md")]
    struct Tasks;
}
