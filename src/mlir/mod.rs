//! MLIR's generic form, which is the same for every dialect.
//!
//! No function here recurses, so the nesting depth is unlimited.

mod cow_arena;
mod ir;
pub mod lexer;
mod parser;
pub mod pass_pipeline;
mod printer;

use std::sync::LazyLock;

pub use ir::{Attribute, Block, BlockId, Module, Op, OpId, ValueId, WalkEntry};
use regex::bytes::Regex;

pub fn is_bytecode(input: &[u8]) -> bool {
    input.starts_with(b"ML\xefR")
}

/// Counts the lines that start an operation, excluding the top module. The count is exact for the
/// generic form as the tools print it. The custom form omits some terminators.
pub fn estimate_op_count(text: &[u8]) -> usize {
    static OP_START: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?-u)^(?:%[^="]*=\s*)?(?:"[^"]+"\(|[a-z_]\w*\.[\w.]+(?:[^\w.]|$)|(?:return|call|module)\b)"#).unwrap()
    });
    let mut op_count = 0;
    let mut has_top_module = false;
    for line in text
        .split(|&byte| byte == b'\n')
        .map(<[u8]>::trim_ascii_start)
    {
        if OP_START.is_match(line) {
            if op_count == 0 {
                has_top_module =
                    line.starts_with(b"module") || line.starts_with(b"\"builtin.module\"");
            }
            op_count += 1;
        }
    }
    op_count - usize::from(has_top_module)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = r#"#set = affine_set<(d0) : (d0 >= 0)>
#unused = 1
"builtin.module"() ({
  "f.f"() <{function_type = (i32) -> i32, sym_name = "a}\"", unit}> ({
  ^bb0(%arg0: i32 loc("x":1:1)):
    %0:2 = "a.two"(%arg0, %1) {c = #set, "x y" = dense<[1, 2]> : tensor<2xi32>} : (i32, f32) -> (i32, (i1) -> i1)
    "a.br"(%0#1)[^bb1] : ((i1) -> i1) -> () loc("x":2:2)
  ^bb1:  // pred: ^bb0
    %1 = "a.regions"() ({
    }, {
    ^bb0:
    }) : () -> f32
  }) : () -> ()
}) : () -> ()
"#;

    #[test]
    fn print_renumbers_values_and_omits_unused_aliases() {
        let expected = r#"#set = affine_set<(d0) : (d0 >= 0)>
"builtin.module"() ({
  "f.f"() <{function_type = (i32) -> i32, sym_name = "a}\"", unit}> ({
  ^bb0(%0: i32):
    %1, %2 = "a.two"(%0, %3) {c = #set, "x y" = dense<[1, 2]> : tensor<2xi32>} : (i32, f32) -> (i32, (i1) -> i1)
    "a.br"(%2)[^bb1] : ((i1) -> i1) -> () loc("x":2:2)
  ^bb1:
    %3 = "a.regions"() ({
    }, {
    ^bb2:
    }) : () -> f32
  }) : () -> ()
}) : () -> ()
"#;
        assert_eq!(Module::parse(SAMPLE).unwrap().print().text, expected);
    }

    #[test]
    fn op_count_excludes_top_module() {
        assert_eq!(Module::parse(SAMPLE).unwrap().print().op_count, 4);
        assert_eq!(estimate_op_count(SAMPLE.as_bytes()), 4);
    }

    #[test]
    fn deep_nesting_does_not_overflow_stack() {
        let text = "\"a.b\"() ({\n".repeat(100_000) + &"}) : () -> ()\n".repeat(100_000);
        let module = Module::parse(&text).unwrap();
        assert_eq!(module.walk_preorder()[0].subtree_end, 100_000);
        assert_eq!(module.print().op_count, 100_000);
    }

    #[test]
    fn mutated_text_is_rejected_or_round_trips() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut parsed_count = 0;
        for _ in 0..5000 {
            let mut text = SAMPLE.to_owned();
            let start = random.usize(..text.len());
            let end = text.len().min(start + random.usize(..6));
            text.replace_range(
                start..end,
                random
                    .choice(["", "é", "(", "}", "\"", "%1", ":9"])
                    .unwrap(),
            );
            if let Ok(module) = Module::parse(&text) {
                let printed = module.print();
                assert_eq!(
                    Module::parse(&printed.text).map(|again| again.print()),
                    Ok(printed),
                    "{text}"
                );
                parsed_count += 1;
            }
        }
        assert!(parsed_count > 200);
    }
}
