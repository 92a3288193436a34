//! Reduces textual LLVM IR.
//!
//! Each module imports only those before it: `analysis`, `crash_hints`, `rewrite`, `repair`,
//! `editor`, `passes`, `schedule`. `packing` tests many candidates in one process.

mod analysis;
mod crash_hints;
mod editor;
mod packing;
mod passes;
mod repair;
mod rewrite;
mod schedule;

use std::rc::Rc;

use crash_hints::CrashHints;
use editor::Dialect;
use packing::PackingTester;
use schedule::{LlvmInput, ScheduleOptions};

use super::candidate::Reducible;
use super::engine::{Engine, run_engine};
use super::tester::{CandidateTester, Conversion, IsolatedTester};
use super::text::TextInput;
use crate::llvm::ir::{Module, Naming};
use crate::triage::error::Result;
use crate::triage::reduction::{
    BatchMode, IrForm, IrPrinter, Reducer, Reduction, ReductionContext, ReductionObserver,
};

const PRINTED_FORM: IrForm = IrForm::Custom {
    with_locations: false,
};

pub struct LlvmIrReducer;

impl Reducer for LlvmIrReducer {
    fn reduce(
        &self,
        input: &[u8],
        context: ReductionContext,
        observer: &mut dyn ReductionObserver,
    ) -> Reduction {
        run_engine(context, observer, |engine| {
            let is_valid =
                |input: &[u8]| Ok(context.printer.print_ir(input, PRINTED_FORM)?.is_some());
            if context.test.get_batch_mode() != BatchMode::PerFunction {
                let conversion = if is_valid(input)? {
                    Conversion::Verify
                } else {
                    Conversion::Identity
                };
                return reduce_module(engine, input, context, conversion);
            }
            // opt and llc verify their input unless a flag disables that, so checking the result
            // is normally enough.
            reduce_module(engine, input, context, Conversion::Identity)?;
            if let Some(result) = engine.last_checkpoint()
                && !is_valid(result)?
                && is_valid(input)?
            {
                engine.restart_from(input)?;
                reduce_module(engine, input, context, Conversion::Verify)?;
            }
            Ok(())
        })
    }

    fn count_operations(&self, input: &[u8], _printer: &dyn IrPrinter) -> Result<Option<usize>> {
        Ok(parse_module(input).map(|module| module.count_instructions()))
    }
}

fn parse_module(input: &[u8]) -> Option<Module> {
    let parsed = Module::parse(&String::from_utf8_lossy(input));
    parsed
        .inspect_err(|error| log::debug!("cannot parse the LLVM IR: {error}"))
        .ok()
}

/// Reduces `input` as written, or else as `opt` prints it, or else as plain text.
fn reduce_module(
    engine: &mut Engine,
    input: &[u8],
    context: ReductionContext,
    conversion: Conversion,
) -> Result<()> {
    let isolated = IsolatedTester::new(context, conversion);
    if try_namings(engine, input, context, isolated)? {
        return Ok(());
    }
    if let Some(printed) = context.printer.print_ir(input, PRINTED_FORM)?
        && try_namings(engine, &printed, context, isolated)?
    {
        return Ok(());
    }
    log::info!("reducing the LLVM IR as text, because it is not interesting after reprinting");
    let text = TextInput::new(
        &String::from_utf8_lossy(input),
        context.hints.is_stack_overflow,
    );
    engine.run_to_fixpoint(text, &isolated)?;
    Ok(())
}

/// Reduces `input` with the first naming that keeps it interesting. Returns whether there is one.
fn try_namings(
    engine: &mut Engine,
    input: &[u8],
    context: ReductionContext,
    isolated: IsolatedTester,
) -> Result<bool> {
    let Some(module) = parse_module(input) else {
        return Ok(false);
    };
    let text = String::from_utf8_lossy(input);
    // A block address names a block from outside its function.
    let namings = if text.contains("blockaddress") {
        &[Naming::Original][..]
    } else {
        &[Naming::Canonical, Naming::Original]
    };
    let hints = Rc::new(CrashHints::new(context.hints));
    let mut packing = PackingTester::new(context, isolated);
    for &naming in namings {
        let mut is_batched = context.test.get_batch_mode() == BatchMode::PerFunction;
        let dialect = Dialect::detect(&text, naming);
        let create_input = |module, is_batched| {
            LlvmInput::new(
                module,
                ScheduleOptions {
                    dialect,
                    is_batched,
                    hints: hints.clone(),
                },
            )
        };
        packing.set_speculative(true);
        let tester: &dyn CandidateTester = if is_batched { &packing } else { &isolated };
        let original = create_input(module.clone(), is_batched);
        // An interesting candidate proves that printing preserves the crash, which saves a run on
        // the whole input.
        let start = match engine.reduce_once(&original, original.list_isolation_passes(), tester)? {
            Some(smaller) => smaller,
            None if isolated
                .test_candidate(original.get_current().text())?
                .is_some() =>
            {
                original
            }
            None => continue,
        };
        packing.set_speculative(false);
        let tester: &dyn CandidateTester = if is_batched { &packing } else { &isolated };
        let result = engine.run_to_fixpoint(start, tester)?;
        if is_batched && !packing.preserves_crash(result.get_current().text())? {
            log::info!(
                "testing each candidate in isolation, because a shared module hides the crash"
            );
            is_batched = false;
            engine.forget_verdicts();
            engine.run_to_fixpoint(create_input(result.into_module(), is_batched), &isolated)?;
        }
        return Ok(true);
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::triage::reduce::mock::MockTool;

    const INPUT: &str = r#"source_filename = "a.c"
@counter = internal global i32 7, align 4
define dso_local i32 @main(i32 noundef %n, <8 x i32> %v) #0 {
entry:
  %start = load i32, ptr @counter, align 4, !tbaa !0
  br label %loop
loop:
  %i = phi i32 [ %start, %entry ], [ %next, %loop ]
  %next = add nsw i32 %i, 1
  %product = mul nuw <8 x i32> %v, <i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7, i32 8>
  %lane = extractelement <8 x i32> %product, i32 %i
  %done = icmp eq i32 %lane, %n
  br i1 %done, label %exit, label %loop
exit:
  %result = call i32 @helper(i32 %next)
  ret i32 %result
}
define i32 @helper(i32 %x) {
  %half = sdiv i32 %x, 2
  ret i32 %half
}
attributes #0 = { nounwind "target-cpu"="x86-64" }
!0 = !{!"int"}
"#;

    fn reduce(predicate: fn(&str) -> bool) -> String {
        let mut tool = MockTool::new(predicate);
        tool.batch_mode = BatchMode::PerFunction;
        tool.run_reducer(&LlvmIrReducer, INPUT)
            .get_result()
            .to_owned()
    }

    #[test]
    fn instruction_is_isolated_with_narrower_vectors() {
        let result = reduce(|text| text.contains("= mul") && text.contains("<i32 1, i32 2"));
        let expected =
            "define void @f() {\n  %v0 = mul <2 x i32> poison, <i32 1, i32 2>\n  ret void\n}\n";
        assert_eq!(result, expected);
    }

    #[test]
    fn required_attribute_is_kept_alone() {
        let result = reduce(|text| text.contains("target-cpu"));
        assert!(
            result.ends_with("attributes #0 = { \"target-cpu\"=\"x86-64\" }\n"),
            "{result}"
        );
    }

    #[test]
    fn required_initializer_is_kept_alone() {
        assert_eq!(
            reduce(|text| text.contains("global i32 7")),
            "@counter = global i32 7\n"
        );
    }

    #[test]
    fn initializer_loses_its_references() {
        let input = "@a = global i8 0\n@table = global [1 x ptr] [ptr @a]\n";
        let run = MockTool::new(|text| text.contains("[ptr ")).run_reducer(&LlvmIrReducer, input);
        assert_eq!(run.get_result(), "@table = global [1 x ptr] [ptr null]\n");
    }

    #[test]
    fn names_are_kept_if_test_needs_them() {
        assert!(reduce(|text| text.contains("%half = sdiv")).contains("%half"));
    }

    #[test]
    fn result_is_valid_if_tool_does_not_verify() {
        let mut tool = MockTool::new(|text| text.contains("sdiv"));
        tool.batch_mode = BatchMode::PerFunction;
        tool.is_valid = |text| text.contains("ret i32");
        assert!(
            tool.run_reducer(&LlvmIrReducer, INPUT)
                .get_result()
                .contains("ret i32")
        );
    }
}
