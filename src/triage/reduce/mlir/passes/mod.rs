//! The MLIR passes. Each lists edits, and `repair` makes their results valid.

pub mod attributes;
pub mod control_flow;
pub mod isolate;
pub mod operands;
pub mod remove_ops;
mod segments;
pub mod shapes;
