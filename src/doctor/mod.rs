//! Checks that the installed tools work with each other.

pub mod check;
pub mod checker;
mod compiler;
mod llvm_tools;
mod prerequisites;
