//! Selects the frames of a trace that identify a crash.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use crate::llvm::backtrace::{Frame, find_interrupted_frame};

const MAX_SIGNATURE_FRAMES: usize = 8;
/// Frames are added to a signature until their weights reach this sum.
const SUFFICIENT_WEIGHT: usize = 4;
/// The depth up to which a frame can belong to the handler of a fatal error.
const MAX_HANDLER_DEPTH: usize = 12;
/// A function that occurs this often in a trace is part of a recursion.
const MIN_RECURSION_COUNT: usize = 4;

/// What a frame says about the cause of a crash.
#[derive(Clone, Copy, Debug, PartialEq)]
enum FrameRole {
    /// It has no symbol, so it may be a utility.
    Unnamed,
    /// Unrelated crashes end in it.
    Utility,
    /// It implements a pass, a pattern, a fold or a verifier.
    Hook,
    Other,
}

/// The functions that identify a crash.
#[derive(Debug, Default)]
pub struct SignatureFrames {
    /// Innermost first.
    pub functions: Vec<String>,
    /// Whether crashes of different passes could have these functions.
    pub is_ambiguous: bool,
}

/// Returns the frames below the signal handler or fatal error handler, without the frames of the
/// runtime and without garbage addresses.
pub fn filter_runtime_frames(trace: &[Frame]) -> Vec<&Frame> {
    let reports_fatal_error = |frame: &Frame| {
        frame
            .function
            .as_deref()
            .is_some_and(|name| name.starts_with("llvm::report_fatal_error"))
    };
    let handler_frames = &trace[..trace.len().min(MAX_HANDLER_DEPTH)];
    let start = match handler_frames.iter().rposition(reports_fatal_error) {
        Some(index) => index + 1,
        None => find_interrupted_frame(trace).unwrap_or(0),
    };
    trace[start..]
        .iter()
        .filter(|frame| !frame.is_runtime() && !is_garbage(frame))
        .collect()
}

/// Whether the address of `frame` is in no module, as after a call through a corrupt pointer.
fn is_garbage(frame: &Frame) -> bool {
    let module_name = frame.get_module_name();
    frame.source.is_none()
        && match frame.function.as_deref() {
            Some(function) => function.contains("<unknown module>"),
            None => module_name.is_empty() || module_name.starts_with(['[', '<']),
        }
}

/// Returns the name of the frame's function, or else its module and start offset.
pub fn identify_function(frame: &Frame) -> String {
    match (
        frame.get_short_name(),
        frame.function_start.or(frame.offset),
    ) {
        (Some(name), _) => name,
        (None, Some(offset)) => format!("{}+{offset:#x}", frame.get_module_name()),
        (None, None) => frame.get_module_name().to_owned(),
    }
}

/// Whether `identifier`, a result of [`identify_function`], is a name.
pub fn is_function_name(identifier: &str) -> bool {
    !identifier.contains("+0x")
}

pub fn contains_function(frames: &[&Frame], short_name: &str) -> bool {
    frames
        .iter()
        .any(|frame| frame.get_short_name().as_deref() == Some(short_name))
}

/// Returns the functions of a recursion: those with a name first, each group sorted.
pub fn find_recursive_functions(frames: &[&Frame]) -> Vec<String> {
    let functions = frames
        .iter()
        .map(|frame| (frame.function.is_none(), identify_function(frame)));
    let mut recursive_functions = Vec::new();
    for (count, (_, function)) in functions.sorted().dedup_with_count() {
        if count >= MIN_RECURSION_COUNT {
            recursive_functions.push(function);
        }
    }
    recursive_functions
}

/// Takes frames from the top until they identify the crash, or until a dispatcher.
pub fn select_signature_frames(frames: &[&Frame]) -> SignatureFrames {
    let mut functions = Vec::new();
    let mut weight = 0;
    for frame in frames {
        if weight >= SUFFICIENT_WEIGHT || functions.len() == MAX_SIGNATURE_FRAMES {
            break;
        }
        let function = identify_function(frame);
        let role = if frame.function.is_some() {
            classify_function(&function)
        } else {
            FrameRole::Unnamed
        };
        if !functions.is_empty() && is_dispatcher(&function) {
            break;
        }
        if !functions.contains(&function) {
            weight += match role {
                FrameRole::Utility => 0,
                FrameRole::Unnamed => 1,
                FrameRole::Other => 2,
                FrameRole::Hook => SUFFICIENT_WEIGHT,
            };
            functions.push(function);
        }
    }
    let is_ambiguous =
        weight == 0 || is_stripped(frames) || contains_function(frames, "mlir::verify");
    SignatureFrames {
        functions,
        is_ambiguous,
    }
}

/// Whether the compiler's own functions have no names, so that utilities cannot be recognized.
fn is_stripped(frames: &[&Frame]) -> bool {
    let is_compiler_function = |frame: &&Frame| {
        frame.get_short_name().is_some_and(|name| {
            name.starts_with("mlir::")
                || name.starts_with("clang::")
                || name.starts_with("llvm::") && name.contains("PassManager")
        })
    };
    frames.iter().any(|frame| frame.function.is_none()) && !frames.iter().any(is_compiler_function)
}

/// Whether `function` calls a pass, a pattern, a fold or a verifier. Its callers depend on the input.
fn is_dispatcher(function: &str) -> bool {
    static DISPATCHER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(concat!(
            "^main$|PatternApplicator|OpToOpPassAdaptor|PassManager|::walk$|^mlir::verify$",
            "|^mlir::Operation::fold$|RegisteredOperationName::Model|^mlir::Op::(?:verify|fold|print)",
        ))
        .unwrap()
    });
    DISPATCHER.is_match(function)
}

fn classify_function(function: &str) -> FrameRole {
    const HOOKS: [&str; 7] = [
        "::parse",
        "::print",
        "::verify",
        "::verifyRegions",
        "::fold",
        "::matchAndRewrite",
        "::runOnOperation",
    ];
    static UTILITY: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(concat!(
            "^(?:std::|__gnu_cxx::|llvm::(?:[a-z]|AP|Small|Dense|String|ArrayRef|Value::|Type::|User?::)",
            "|mlir::(?:detail::|OpTrait::|Op::|Operation|OpOperand|OpResult|Value|Block|Region",
            "|Attribute|StorageUniquer|IRMapping|RegisteredOperationName|Affine(?:Map|Expr)",
            "|[A-Za-z_:]*(?:Type|Attr|Builder|Rewriter|RewriterBase|Range)::))",
        ))
        .unwrap()
    });
    if UTILITY.is_match(function) {
        FrameRole::Utility
    } else if HOOKS.iter().any(|hook| function.ends_with(hook)) {
        FrameRole::Hook
    } else {
        FrameRole::Other
    }
}
