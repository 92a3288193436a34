//! `clang` and `clang -cc1`.

use std::path::{Path, PathBuf};

use super::arguments::DISCARD_OUTPUT;
use super::clang_arguments::{
    group_clang_flags, is_action_flag, is_cc1, is_include_flag, is_macro_flag, list_sources,
    parse_clang_arguments, remove_flag_groups,
};
use super::clang_headers::attach_headers;
use super::interface::{Driver, FlagGroup, IsolatedInput, ParsedArguments, get_extension};
use super::llvm_opt::parse_printed_pipeline;
use crate::llvm::crash_output::stack_dump;
use crate::mlir::pass_pipeline::Pipeline;
use crate::triage::bisect::{PassLocation, PassSearch};
use crate::triage::crash_test::SameCrashTest;
use crate::triage::error::{ErrorCode, Result};
use crate::triage::executor::OUTPUT_FILE;
use crate::triage::options::CrashCommand;
use crate::triage::reduction::InputLanguage;
use crate::triage::result::Phase;
use crate::triage::test_case::{InputMode, TestCase};

/// The tools of the same build, to which a crash in an LLVM pass can move.
pub struct ClangDriver {
    opt: Option<PathBuf>,
    llc: Option<PathBuf>,
}

impl ClangDriver {
    pub fn new(opt: Option<PathBuf>, llc: Option<PathBuf>) -> Self {
        Self { opt, llc }
    }

    fn list_opt_cases(
        &self,
        test: &SameCrashTest,
        case: &TestCase,
        ir: Vec<u8>,
    ) -> Result<Vec<TestCase>> {
        let Some(opt) = &self.opt else {
            return Ok(Vec::new());
        };
        let opt_case = create_llvm_case(opt, case, ir);
        // clang's own pipeline has the passes of sanitizers and the options of its flags.
        let printing_case = with_action(
            case,
            &[get_emit_flags(case), &["-mllvm", "-print-pipeline-passes"]].concat(),
        );
        let printed_pipeline =
            parse_printed_pipeline(&test.runner().run_case(&printing_case)?.stdout);
        let default_pipeline = Pipeline::parse_llvm(&format!(
            "default<O{}>",
            find_optimization_level(&case.flags)
        ));
        let pipelines = printed_pipeline.into_iter().chain(default_pipeline);
        Ok(pipelines
            .map(|pipeline| opt_case.with_pipeline(pipeline))
            .collect())
    }

    fn list_llc_cases(&self, case: &TestCase, ir: Vec<u8>) -> Vec<TestCase> {
        let Some(llc) = &self.llc else {
            return Vec::new();
        };
        let level = match find_optimization_level(&case.flags) {
            's' | 'z' => '2',
            level => level,
        };
        let llc_case = create_llvm_case(llc, case, ir).with_flags(&[format!("-O{level}")]);
        let object_case = llc_case.with_flags(&["-relocation-model=pic", "-filetype=obj"]);
        vec![llc_case, object_case]
    }
}

impl Driver for ClangDriver {
    fn get_name(&self) -> &'static str {
        "clang"
    }

    fn parse_arguments(
        &self,
        args: Vec<String>,
        command: &CrashCommand,
    ) -> Result<ParsedArguments> {
        if command.pipeline.is_some() {
            let message = "the request has a pipeline, but clang takes none; use runnerArgs";
            return Err(ErrorCode::PipelineInvalid.with_message(message));
        }
        Ok(parse_clang_arguments(&args, command))
    }

    fn get_input_extension(&self, path: Option<&Path>, _content: &[u8]) -> String {
        get_extension(path, "c")
    }

    fn group_flags(&self, flags: &[String]) -> Vec<FlagGroup> {
        group_clang_flags(flags)
    }

    fn make_self_contained(&self, test: &SameCrashTest, case: &TestCase) -> Result<TestCase> {
        let case = &select_crashing_source(test, case)?;
        let remove_flags = |predicate: fn(&str) -> bool| TestCase {
            flags: remove_flag_groups(&case.flags, predicate),
            ..case.clone()
        };
        let without_includes = remove_flags(is_include_flag);
        let without_preprocessor =
            remove_flags(|flag| is_include_flag(flag) || is_macro_flag(flag));
        // Line markers suppress the warnings of system headers. -frewrite-includes expands no
        // macro, for a crash that depends on an expansion.
        let attempts = [
            (&["-E", "-P"][..], &without_preprocessor),
            (&["-E"], &without_preprocessor),
            (&["-E", "-frewrite-includes", "-P"], &without_includes),
        ];
        if self.get_language(case) == InputLanguage::CSource {
            for (action, target_case) in attempts {
                if let Some(source) = test.runner().run_for_output(&with_action(case, action))?
                    && let Some(case) = test.filter_case(target_case.with_input(source))?
                {
                    return Ok(case);
                }
            }
        }
        if test.is_interesting(&without_includes)? {
            return Ok(without_includes);
        }
        let case_with_headers = test.filter_case(attach_headers(test.runner(), case)?)?;
        Ok(case_with_headers.unwrap_or_else(|| case.clone()))
    }

    fn list_lowered_cases(&self, test: &SameCrashTest, case: &TestCase) -> Result<Vec<TestCase>> {
        let runner = test.runner();
        let Some(unoptimized_ir) = runner.run_for_output(&create_frontend_case(case))? else {
            return Ok(Vec::new());
        };
        match runner.run_for_output(&with_action(case, get_emit_flags(case)))? {
            Some(optimized_ir) => Ok(self.list_llc_cases(case, optimized_ir)),
            None => self.list_opt_cases(test, case, unoptimized_ir),
        }
    }

    fn isolate_input(&self, test: &SameCrashTest, case: &TestCase) -> Result<IsolatedInput> {
        // A candidate that does not crash then ends before code generation.
        let mut flags =
            remove_flag_groups(&case.flags, |flag| is_action_flag(flag) || flag == "-o");
        flags.push("-fsyntax-only".into());
        let syntax_case = test.filter_case(TestCase {
            flags,
            ..case.clone()
        })?;
        Ok(IsolatedInput {
            case: syntax_case.unwrap_or_else(|| case.clone()),
            chunk_number: None,
        })
    }

    fn locate_pass(&self, search: &mut PassSearch, case: &TestCase) -> Result<PassLocation> {
        let evidence = search.evidence();
        if let Some(name) = evidence.last_pass {
            let mut location = PassLocation::from_name(case.clone(), Phase::Pass, name);
            location.result.failing_function = stack_dump::find_function(evidence.stderr);
            return Ok(location);
        }
        let is_frontend = case.flags.iter().any(|flag| flag == "-fsyntax-only")
            || search.test_case(&create_frontend_case(case), "without LLVM passes")?;
        if !is_frontend {
            let message =
                "the stack dump names no pass, and neither opt nor llc reproduces the crash";
            return Err(ErrorCode::BisectInconclusive.with_message(message));
        }
        Ok(PassLocation::without_pass(case.clone(), Phase::Frontend))
    }
}

/// Of several source files, makes the one that crashes by itself the only input.
fn select_crashing_source(test: &SameCrashTest, case: &TestCase) -> Result<TestCase> {
    let other_sources = list_sources(&case.flags);
    if other_sources.is_empty() {
        return Ok(case.clone());
    }
    let mut flags = remove_flag_groups(&case.flags, |argument| other_sources.contains(&argument));
    // As with several sources, the front end gets a process of its own.
    flags.extend(["-fno-integrated-cc1", "-o", "/dev/null"].map(String::from));
    let first_case = TestCase {
        flags,
        ..case.clone()
    };
    let mut candidates = vec![first_case.clone()];
    for attachment in case.attachments.iter() {
        if let Some(content) = &attachment.content
            && other_sources
                .iter()
                .any(|source| attachment.path == **source)
        {
            let input_extension = get_extension(Some(&attachment.path), "c");
            candidates.push(TestCase {
                input_extension,
                ..first_case.with_input(content.clone())
            });
        }
    }
    for candidate in candidates {
        if test.is_interesting(&candidate)? {
            return Ok(candidate);
        }
    }
    Ok(case.clone())
}

/// Returns `case` with `action` as its last step, and with its output in [`OUTPUT_FILE`].
fn with_action(case: &TestCase, action: &[&str]) -> TestCase {
    let is_replaced =
        |flag: &str| is_action_flag(flag) || flag == "-o" || flag.starts_with("-verify");
    let mut flags = remove_flag_groups(&case.flags, is_replaced);
    flags.extend(
        action
            .iter()
            .chain(&["-w", "-o", OUTPUT_FILE])
            .map(|&flag| flag.to_owned()),
    );
    TestCase {
        flags,
        ..case.clone()
    }
}

fn get_emit_flags(case: &TestCase) -> &'static [&'static str] {
    if is_cc1(&case.flags) {
        &["-emit-llvm"]
    } else {
        &["-S", "-emit-llvm"]
    }
}

/// Returns a command that writes the IR which the first LLVM pass would receive.
fn create_frontend_case(case: &TestCase) -> TestCase {
    let prefix: &[&str] = if is_cc1(&case.flags) {
        &[]
    } else {
        &["-Xclang"]
    };
    with_action(
        case,
        &[get_emit_flags(case), prefix, &["-disable-llvm-passes"]].concat(),
    )
}

/// Returns a command of `opt` or `llc` on `ir`, with the `-mllvm` flags of `clang_case`.
fn create_llvm_case(program: &Path, clang_case: &TestCase, ir: Vec<u8>) -> TestCase {
    let mut flags = Vec::new();
    for [flag, value] in clang_case.flags.array_windows() {
        if flag == "-mllvm" {
            flags.push(value.clone());
        }
    }
    flags.push(DISCARD_OUTPUT.into());
    TestCase {
        program: program.to_owned(),
        flags,
        input: ir.into(),
        input_extension: "ll".into(),
        input_mode: InputMode::Argument(0),
        ..clang_case.clone()
    }
}

/// Returns the level of the last `-O` flag as LLVM spells it.
fn find_optimization_level(flags: &[String]) -> char {
    match flags.iter().rev().find_map(|flag| flag.strip_prefix("-O")) {
        None | Some("0") => '0',
        Some("" | "1" | "g") => '1',
        Some("2") => '2',
        Some("s") => 's',
        Some("z") => 'z',
        Some(_) => '3',
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_case(flags: &str) -> TestCase {
        TestCase {
            flags: flags.split(' ').map(String::from).collect(),
            ..TestCase::default()
        }
    }

    #[test]
    fn frontend_case_replaces_action_and_output() {
        let case = create_frontend_case(&create_case("-cc1 -emit-obj -verify -O2 -o /dev/null"));
        assert_eq!(
            case.flags.join(" "),
            "-cc1 -O2 -emit-llvm -disable-llvm-passes -w -o litguard-output"
        );
    }

    #[test]
    fn llc_case_has_level_and_llvm_flags() {
        let driver = ClangDriver::new(None, Some("llc".into()));
        let cases =
            driver.list_llc_cases(&create_case("-O1 -Os -mllvm -global-isel -c"), Vec::new());
        assert_eq!(cases[0].flags, ["-global-isel", "-o=/dev/null", "-O2"]);
    }
}
