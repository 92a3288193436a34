//! Textual LLVM IR of versions 14 to 22.
//!
//! The parser recovers what a reducer needs: symbols, blocks, instructions and their operands.
//! Types, constants, attributes and metadata remain text, so new keywords need no change here.
//! No function recurses, so the nesting depth of types and constants is unlimited.

mod instruction;
mod instruction_parser;
pub mod lexer;
mod module;
mod parser;
mod printer;
mod syntax;

pub use instruction::{Instruction, Operand, Text, Value};
pub use module::{Block, Function, Module, Parameter, Symbol, Variable};
pub use printer::Naming;
pub use syntax::{is_linkage, is_value_attribute};

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = r#"; A comment.
target triple = "x86_64"
%pair = type { i32, %inner }
%inner = type <{ i8 }>
%unused = type opaque
$f = comdat any
@0 = private constant [2 x i8] c"@;", align 1, !note !1

define linkonce_odr fastcc noundef i32 @f(ptr byval(%pair) align 4 %0, i32, ...) #0 comdat personality ptr @g {
  %3 = add nsw i32 %1, 7, !note !1
    #dbg_value(i32 %3, !1, !DIExpression(), !1)
  %4 = invoke i32 (ptr, ...) @g(ptr noundef getelementptr inbounds ([2 x i8], ptr @0, i64 0, i64 1), i32 %3)
          to label %"next block" unwind label %5
"next block":
  %x = phi i32 [ %4, %2 ], [ 0, %"next block" ]
  switch i32 %x, label %"next block" [
    i32 1, label %done
  ]
5:
  %6 = landingpad { ptr, i32 }
          cleanup
  resume { ptr, i32 } %6
done:
  ret i32 %x
}
declare i32 @g(ptr, ...)
attributes #0 = { nounwind "a"="b" }
attributes #1 = { cold }
!0 = !{}
!1 = !{!"used"}
"#;

    const CANONICAL_SAMPLE: &str = r#"target triple = "x86_64"

%pair = type { i32, %inner }
%inner = type <{ i8 }>
$f = comdat any

@anon.0 = private constant [2 x i8] c"@;", align 1, !note !1

define linkonce_odr fastcc noundef i32 @f(ptr byval(%pair) align 4 %v0, i32 %v1, ...) #0 comdat personality ptr @g {
bb0:
  %v2 = add nsw i32 %v1, 7, !note !1
  #dbg_value(i32 %v2, !1, !DIExpression(), !1)
  %v3 = invoke i32 (ptr, ...) @g(ptr noundef getelementptr inbounds ([2 x i8], ptr @anon.0, i64 0, i64 1), i32 %v2) to label %bb1 unwind label %bb2
bb1:
  %v4 = phi i32 [ %v3, %bb0 ], [ 0, %bb1 ]
  switch i32 %v4, label %bb1 [ i32 1, label %bb3 ]
bb2:
  %v5 = landingpad { ptr, i32 } cleanup
  resume { ptr, i32 } %v5
bb3:
  ret i32 %v4
}

declare i32 @g(ptr, ...)

attributes #0 = { nounwind "a"="b" }
!1 = !{!"used"}
"#;

    /// Lists the operands of `instruction` as `TYPE VALUE`.
    fn list_operands(instruction: &str) -> Vec<String> {
        let module = Module::parse(&format!("define void @f() {{\n{instruction}\n}}")).unwrap();
        let function = module.list_functions().next().unwrap();
        let format_operand = |operand: &Operand| {
            let (Value::Local(value) | Value::Constant(value)) = &operand.value;
            format!("{} {value}", operand.ty.as_deref().unwrap_or("?"))
        };
        function.blocks[0].instructions[0]
            .operands
            .iter()
            .map(format_operand)
            .collect()
    }

    #[test]
    fn print_renames_locals_and_omits_unused_definitions() {
        assert_eq!(
            Module::parse(SAMPLE).unwrap().print(Naming::Canonical),
            CANONICAL_SAMPLE
        );
    }

    #[test]
    fn crlf_does_not_change_module() {
        let module = Module::parse(&SAMPLE.replace('\n', "\r\n")).unwrap();
        assert_eq!(module.print(Naming::Canonical), CANONICAL_SAMPLE);
    }

    #[test]
    fn original_naming_keeps_names() {
        let text = Module::parse(SAMPLE).unwrap().print(Naming::Original);
        assert!(
            text.contains("\"next block\":\n  %x = phi i32 [ %anon.4, %anon.2 ]"),
            "{text}"
        );
    }

    #[test]
    fn instruction_count_excludes_debug_records() {
        assert_eq!(Module::parse(SAMPLE).unwrap().count_instructions(), 7);
    }

    #[test]
    fn second_operand_of_comparison_has_type_of_first() {
        let operands = list_operands("%c = fcmp fast oeq <2 x half> %a, splat (half 1.0e+00)");
        assert_eq!(
            operands,
            ["<2 x half> %a", "<2 x half> splat (half 1.0e+00)"]
        );
    }

    #[test]
    fn named_type_is_not_an_operand() {
        let operands = list_operands("%p = getelementptr %T, %T addrspace(1)* %T, i32 0");
        assert_eq!(operands, ["%T addrspace(1)* %T", "i32 0"]);
    }

    #[test]
    fn callee_has_no_type() {
        let operands =
            list_operands("tail call void %callee(i8 (i32)* nonnull align 8 %a) [ \"b\"(i1 %c) ]");
        assert_eq!(operands, ["? %callee", "i8 (i32)* %a", "i1 %c"]);
    }

    #[test]
    fn parent_pad_is_an_operand() {
        assert_eq!(
            list_operands("%p = cleanuppad within %outer []"),
            ["? %outer"]
        );
    }

    #[test]
    fn unbalanced_bracket_error_names_line() {
        let error = Module::parse("\n@g = global [1 x i8 }").err().unwrap();
        assert_eq!(error.to_string(), "line 2: expected a matching bracket");
    }

    #[test]
    fn deep_nesting_does_not_overflow_stack() {
        let text = format!(
            "@g = external global {}i8{}\n",
            "{".repeat(100_000),
            "}".repeat(100_000)
        );
        assert_eq!(Module::parse(&text).unwrap().print(Naming::Canonical), text);
    }

    #[test]
    fn mutated_text_is_rejected_or_printed_without_panic() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut parsed_count = 0;
        for _ in 0..2000 {
            let mut text = SAMPLE.to_owned();
            let start = random.usize(..text.len());
            let end = text.len().min(start + random.usize(..12));
            let replacement = random
                .choice(["", "é", "()", ",", "\"", "%1", " = ", "\n"])
                .unwrap();
            text.replace_range(start..end, replacement);
            if let Ok(module) = Module::parse(&text) {
                module.print(Naming::Canonical);
                parsed_count += 1;
            }
        }
        assert!(parsed_count > 500);
    }
}
