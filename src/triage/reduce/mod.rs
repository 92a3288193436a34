//! The native reducers.
//!
//! One [`engine`] serves every language. A language implements [`candidate::Reducible`], whose
//! passes propose candidates, and selects a [`tester::CandidateTester`], which finds the first
//! interesting one. That candidate becomes the new input. Where many candidates share a process,
//! only an accepted one is expensive, so each pass lists its largest edits first.

mod c_source;
mod candidate;
mod engine;
mod llvm_ir;
mod mlir;
#[cfg(test)]
mod mock;
mod split_input;
mod tester;
mod text;

use crate::triage::reduction::{InputLanguage, Reducer};

pub fn create_reducer(language: InputLanguage) -> Box<dyn Reducer> {
    match language {
        InputLanguage::Mlir => Box::new(mlir::MlirReducer),
        InputLanguage::LlvmIr => Box::new(llvm_ir::LlvmIrReducer),
        InputLanguage::CSource => Box::new(c_source::SourceReducer),
        InputLanguage::Text => Box::new(text::TextReducer),
    }
}
