//! Reduces text by its lines and brackets: MLIR that the tool cannot print, and unknown languages.

mod analysis;
mod bracket_edits;
mod line_edits;
mod schedule;

pub use schedule::TextInput;

use super::engine::{Engine, run_engine};
use super::split_input::SplitInputTester;
use super::tester::decode_input;
use crate::triage::error::Result;
use crate::triage::reduction::{Reducer, Reduction, ReductionContext, ReductionObserver};

pub struct TextReducer;

impl Reducer for TextReducer {
    fn reduce(
        &self,
        input: &[u8],
        context: ReductionContext,
        observer: &mut dyn ReductionObserver,
    ) -> Reduction {
        run_engine(context, observer, |engine| {
            reduce_text(engine, input, context)
        })
    }
}

pub fn reduce_text(engine: &mut Engine, input: &[u8], context: ReductionContext) -> Result<()> {
    let (text, conversion) = decode_input(input);
    let input = TextInput::new(&text, context.hints.is_stack_overflow);
    engine.run_to_fixpoint(input, &SplitInputTester::new(context, conversion))?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::triage::reduce::mock::MockTool;

    #[test]
    fn nested_line_is_unwrapped() {
        let input = "outer {\n  %0 = first\n  inner {\n    crash(%0, 1)\n  }\n}\n";
        let run = MockTool::new(|text| text.contains("crash")).run_reducer(&TextReducer, input);
        assert_eq!(run.get_result().trim(), "crash");
    }

    #[test]
    fn bytes_that_are_not_utf8_are_preserved() {
        let tool = MockTool::new(|text| text.contains("a\u{fffd}b"));
        let run = tool.run_reducer(&TextReducer, b"first\na\xffb\nlast\n");
        assert_eq!(run.checkpoints.last().unwrap().trim_ascii(), b"a\xffb");
    }
}
