//! The coverage that the index computes for lines, branches and conditions.

mod format_compatibility;
mod line_rules;
mod llvm_cov_parity;
mod mcdc;
mod own_executions;
pub mod support;
mod who;
