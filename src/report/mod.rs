//! Renders the results of a run. Users' text is escaped in every format.

mod cobertura;
pub mod crash;
pub mod escape;
pub mod first_error;
pub mod gate;
pub mod html;
pub mod junit;
mod junit_suites;
pub mod lcov;
pub mod markdown;
pub mod run_summary;
pub mod terminal;
mod test_output;
mod text_buffer;
pub mod triage;
pub mod uncovered;
pub mod writer;
