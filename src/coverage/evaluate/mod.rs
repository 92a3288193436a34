//! Evaluates counted regions to lines, branches and MC/DC conditions.
//!
//! [`llvm_view`] reproduces llvm-cov for `coverage.lcov`. [`lines`] and [`branches`] credit each
//! function only with its own executions, for everything else.

pub mod branches;
pub mod constexpr_if;
pub mod function;
pub mod lines;
pub mod llvm_view;
mod mcdc;
mod segments;
pub mod set_unions;
