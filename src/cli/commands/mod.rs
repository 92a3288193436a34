//! One module per subcommand. Each parses its arguments, calls the library and prints the result.

pub mod combine;
pub mod doctor;
pub mod gate;
pub mod github;
pub mod lit_plugin;
pub mod merge;
pub mod report;
pub mod run;
pub mod select;
pub mod stamp;
pub mod triage;
pub mod verify;
pub mod who;
