//! Locates and runs external tools: git and the LLVM tools.

pub mod git;
pub mod llvm_profdata;
pub mod locator;
pub mod rust_sysroot;
pub mod sample;
pub mod symbolizer;
