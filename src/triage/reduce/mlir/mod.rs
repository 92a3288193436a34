//! Reduces MLIR in the generic form that the tool under test prints, for any dialect.
//!
//! Each module imports only those before it: `function_like`, `analysis`, `repair`, `editor`,
//! `passes`, `schedule`.

mod analysis;
mod editor;
mod function_like;
mod passes;
mod repair;
mod schedule;

use schedule::{MlirInput, ScheduleOptions};

use super::engine::{Engine, run_engine};
use super::split_input::SplitInputTester;
use super::tester::{CandidateTester, Conversion, IsolatedTester};
use super::text::reduce_text;
use crate::mlir::{self, Module};
use crate::triage::error::Result;
use crate::triage::reduction::{
    BatchMode, IrForm, IrPrinter, Reducer, Reduction, ReductionContext, ReductionObserver,
};

pub struct MlirReducer;

impl Reducer for MlirReducer {
    fn reduce(
        &self,
        input: &[u8],
        context: ReductionContext,
        observer: &mut dyn ReductionObserver,
    ) -> Reduction {
        run_engine(context, observer, |engine| {
            if reduce_generic_form(engine, input, context)? {
                return Ok(());
            }
            reduce_text(engine, input, context)?;
            if let Some(reduced) = engine.last_checkpoint().map(<[u8]>::to_vec) {
                reduce_generic_form(engine, &reduced, context)?;
            }
            Ok(())
        })
    }

    /// Converts to the custom form, with an implicit top module if that is interesting.
    fn format_result(&self, input: &[u8], context: ReductionContext) -> Result<Option<Vec<u8>>> {
        let with_locations = memchr::memmem::find(input, b" loc(").is_some();
        let Some(printed) = context
            .printer
            .print_ir(input, IrForm::Custom { with_locations })?
        else {
            return Ok(None);
        };
        let custom_form = format!("{}\n", String::from_utf8_lossy(&printed).trim_end());
        for text in [strip_top_module(&custom_form), custom_form] {
            if context.test.is_interesting(text.as_bytes())? {
                return Ok(Some(text.into_bytes()));
            }
        }
        Ok(None)
    }

    fn count_operations(&self, input: &[u8], printer: &dyn IrPrinter) -> Result<Option<usize>> {
        let generic_form = printer.print_ir(
            input,
            IrForm::Generic {
                with_locations: false,
            },
        )?;
        Ok(Some(mlir::estimate_op_count(
            generic_form.as_deref().unwrap_or(input),
        )))
    }
}

/// Reduces the generic form of `input`. Returns `false` if there is none that is interesting.
fn reduce_generic_form(
    engine: &mut Engine,
    input: &[u8],
    context: ReductionContext,
) -> Result<bool> {
    let conversions: &[_] = match context.test.get_batch_mode() {
        BatchMode::SplitInput => &[Conversion::Identity],
        _ => &[Conversion::Identity, Conversion::CustomForm],
    };
    for with_locations in [false, true] {
        let printed = context
            .printer
            .print_ir(input, IrForm::Generic { with_locations })?;
        let Ok(module) = Module::parse(&String::from_utf8_lossy(
            printed.as_deref().unwrap_or(input),
        )) else {
            return Ok(false);
        };
        let text = module.print().text;
        for &conversion in conversions {
            if IsolatedTester::new(context, conversion)
                .test_candidate(&text)?
                .is_none()
            {
                continue;
            }
            let tester = SplitInputTester::new(context, conversion);
            let options = ScheduleOptions {
                is_batched: tester.get_batch_limits().shares_process,
                is_stack_overflow: context.hints.is_stack_overflow,
            };
            engine.run_to_fixpoint(MlirInput::new(module, options), &tester)?;
            return Ok(true);
        }
    }
    Ok(false)
}

fn strip_top_module(custom_form: &str) -> String {
    if !custom_form.lines().any(|line| line == "module {") {
        return custom_form.into();
    }
    let mut stripped = String::new();
    for line in custom_form.lines() {
        if !matches!(line, "module {" | "}") {
            stripped.extend([line.trim_prefix("  "), "\n"]);
        }
    }
    stripped
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::triage::reduce::mock::MockTool;

    fn reduce(input: &str, predicate: fn(&str) -> bool) -> String {
        let mut tool = MockTool::new(predicate);
        tool.batch_mode = BatchMode::SplitInput;
        tool.run_reducer(&MlirReducer, input)
            .get_result()
            .to_owned()
    }

    fn has_self_use(text: &str) -> bool {
        Module::parse(text).unwrap().print().has_self_use
    }

    const CHAIN: &str = r#"%0 = "test.source"() : () -> i32
%1 = "test.copy"(%0) : (i32) -> i32
%2 = "test.crash"(%1) : (i32) -> i32
"#;

    #[test]
    fn reduction_introduces_no_self_use() {
        let result = reduce(CHAIN, |text| text.contains("crash\"(%"));
        assert!(!has_self_use(&result), "{result}");
        assert_eq!(result.lines().count(), 2, "{result}");
    }

    #[test]
    fn unnecessary_self_use_is_removed() {
        let input = CHAIN.replace("crash\"(%1", "crash\"(%2");
        assert!(!has_self_use(
            &reduce(&input, |text| text.contains("crash\"(%"))
        ));
    }

    #[test]
    fn necessary_self_use_is_kept() {
        let input = CHAIN.replace("crash\"(%1", "crash\"(%2");
        assert_eq!(reduce(&input, has_self_use).lines().count(), 1);
    }

    #[test]
    fn strip_top_module_removes_one_indentation_level() {
        let custom_form = "module {\n  func.func @f() {\n    return\n  }\n}\n";
        assert_eq!(
            strip_top_module(custom_form),
            "func.func @f() {\n  return\n}\n"
        );
    }
}
