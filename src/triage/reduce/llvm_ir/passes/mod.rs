//! The LLVM IR passes. Each lists edits, and `repair` makes their results valid.

pub mod annotations;
pub mod control_flow;
pub mod instructions;
pub mod operands;
pub mod slices;
pub mod symbols;
pub mod vectors;
