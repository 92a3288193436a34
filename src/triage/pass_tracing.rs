//! Makes a tool print the name of each pass before it runs.

use std::sync::LazyLock;

use regex::Regex;

use super::test_case::TestCase;
use crate::llvm::crash_output::stack_dump::find_running_pass;

/// Prevents two threads from crashing at once, which truncates the trace.
pub const MLIR_DISABLE_THREADING: &str = "--mlir-disable-threading";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PassTracing {
    Mlir {
        can_skip_regions: bool,
    },
    /// With `verifies_each_pass`, the run ends after the pass that breaks the IR.
    LlvmOpt {
        verifies_each_pass: bool,
    },
    LlvmCodegen,
}

impl PassTracing {
    pub fn add_flags(self, case: &TestCase) -> TestCase {
        match self {
            Self::Mlir { can_skip_regions } => {
                let mut flags = vec![
                    "--mlir-print-ir-before-all",
                    "--mlir-elide-elementsattrs-if-larger=8",
                    MLIR_DISABLE_THREADING,
                ];
                flags.extend(can_skip_regions.then_some("--mlir-print-skip-regions"));
                case.with_flags(&flags)
            }
            Self::LlvmOpt { verifies_each_pass } => {
                let mut flags = vec!["-debug-pass-manager=quiet"];
                flags.extend(verifies_each_pass.then_some("-verify-each"));
                case.with_flags(&flags)
            }
            Self::LlvmCodegen => case.with_flags(&["-debug-pass=Executions"]),
        }
    }

    /// Finds the last pass that started in the output of a traced run.
    pub fn find_last_pass(self, stderr: &str) -> Option<String> {
        match self {
            Self::Mlir { .. } => find_last_mlir_pass(stderr),
            Self::LlvmOpt { .. } => find_pass_in_stack_dump(stderr).or_else(|| {
                let names = stderr.lines().rev().filter_map(|line| {
                    Some(
                        line.trim_start()
                            .strip_prefix("Running pass: ")?
                            .split_once(" on ")?
                            .0,
                    )
                });
                names.map(String::from).find(|name| name != "VerifierPass")
            }),
            Self::LlvmCodegen => stderr
                .rsplit("Executing Pass '")
                .filter_map(|rest| Some(rest.lines().next()?.split_once("' on ")?.0))
                .find(|name| !is_verifier(name))
                .map(String::from),
        }
    }
}

/// Finds the pass that LLVM's stack dump names, unless it is a verifier or a nested pipeline.
pub fn find_pass_in_stack_dump(stderr: &str) -> Option<String> {
    let pass = find_running_pass(stderr)?;
    let mut name = pass.name.as_str();
    if !pass.is_legacy {
        if name.contains(',') {
            return None;
        }
        // loop-mssa(licm<allowspeculation>)
        name = name.rsplit('(').next()?.split(['<', ')']).next()?;
    }
    (!is_verifier(name)).then(|| name.to_owned())
}

fn is_verifier(name: &str) -> bool {
    matches!(
        name,
        "verify" | "Module Verifier" | "Verify generated machine code"
    )
}

/// Parses the last header in one of these forms:
///
/// ```text
/// // -----// IR Dump Before Canonicalizer (canonicalize) //----- //
/// // -----// IR Dump Before InlinerPass: inline{max-iterations=4} //----- //
/// ```
fn find_last_mlir_pass(stderr: &str) -> Option<String> {
    static NAME: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^.*?(?: \(|: )([a-z0-9][-_.A-Za-z0-9]*)[){ ]").unwrap());
    let (_, header) = stderr.rsplit_once("// -----// IR Dump Before ")?;
    match NAME.captures(header) {
        Some(captures) => Some(captures[1].to_owned()),
        // A pass that is not registered has only a class name.
        None => header
            .split([' ', '\n'])
            .next()
            .map(|name| name.trim_suffix(":").to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mlir_header_yields_command_line_name() {
        for header in [
            "Inliner (inline) //",
            "a::InlinerPass: inline{max-iterations=4} //",
        ] {
            let stderr = format!("// -----// IR Dump Before {header}\n");
            assert_eq!(find_last_mlir_pass(&stderr).unwrap(), "inline");
        }
    }

    #[test]
    fn loop_adaptor_with_one_pass_yields_that_pass() {
        let format_dump =
            |pass| format!("Stack dump:\n2.\tRunning pass \"{pass}\" on function \"f\"\n");
        assert_eq!(
            find_pass_in_stack_dump(&format_dump("loop-mssa(licm<a>)")).unwrap(),
            "licm"
        );
        assert_eq!(
            find_pass_in_stack_dump(&format_dump("loop(licm,indvars)")),
            None
        );
    }

    #[test]
    fn opt_trace_skips_verifier() {
        let stderr = "Running pass: SROAPass on f\nRunning pass: VerifierPass on [module]\n";
        let tracing = PassTracing::LlvmOpt {
            verifies_each_pass: false,
        };
        assert_eq!(tracing.find_last_pass(stderr).unwrap(), "SROAPass");
    }
}
