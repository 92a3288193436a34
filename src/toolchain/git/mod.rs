//! Queries git, independently of the user's settings and of the environment of a hook.

mod changes;
mod content;
mod repository;

pub use repository::Repository;
