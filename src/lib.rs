//! Exact coverage, a pre-merge gate and crash triage for LLVM `lit` suites.
//!
//! The command line is the stable interface. `docs/architecture.md` describes the modules.

mod build_system;
mod cli;
mod config;
mod coverage;
mod dependencies;
mod diff;
mod doctor;
mod github;
mod lit;
mod llvm;
mod mlir;
mod report;
mod run;
mod source;
mod store;
mod sys;
mod toolchain;
mod triage;

#[doc(hidden)]
pub mod internals;

pub use cli::main;
