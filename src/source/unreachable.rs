//! Finds the tokens that no test is expected to execute: unreachable markers and debug output.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::directives::{Directives, MacroDefinition};
use super::token_stream::TokenStream;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TokenRole {
    Ordinary,
    /// An argument or the definition of a debug-output macro.
    DebugOutput,
    /// An unreachable marker, a label that leads only to one, or a statement after one.
    Unreachable,
}

/// Recognizes `LLVM_DEBUG`, `DEBUG_WITH_TYPE`, `LDBG` and macros that are named like them.
pub fn is_debug_output_macro(name: &str) -> bool {
    const SUFFIXES: [&str; 8] = [
        "DEBUG",
        "DBG",
        "DBG_OS",
        "DEBUG_LOG",
        "DEBUG_PRINT",
        "DEBUG_PRINTF",
        "DEBUG_WITH_TYPE",
        "DLOG",
    ];
    name.starts_with(|first: char| first.is_ascii_uppercase())
        && SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
        && !name.contains(char::is_lowercase)
}

/// Recognizes `assert`, `debug_assert_eq`, `IREE_ASSERT` and the like.
pub fn is_assertion_macro(name: &str) -> bool {
    name.split('_')
        .any(|word| matches!(word, "assert" | "ASSERT"))
}

fn is_builtin_marker(name: &str) -> bool {
    matches!(
        name,
        "llvm_unreachable"
            | "llvm_unreachable_internal"
            | "LLVM_BUILTIN_UNREACHABLE"
            | "__builtin_unreachable"
            | "unreachable_unchecked"
    )
}

/// Returns the index after the unreachable marker whose name is at `name`, if it is one.
fn find_marker_end(
    stream: &TokenStream,
    name: usize,
    unreachable_macros: &FxHashSet<String>,
) -> Option<usize> {
    let text = stream.get_text(name);
    let arguments = name + 1 + usize::from(stream.is_rust() && stream.get_symbol(name + 1) == b'!');
    if stream.get_symbol(arguments) != b'(' {
        let is_statement = stream.get_symbol(name + 1) == b';';
        let is_marker =
            is_statement && (is_builtin_marker(text) || unreachable_macros.contains(text));
        return is_marker.then_some(name + 1);
    }
    let end = stream.skip_group(arguments);
    let is_marker = match text {
        "unreachable" if stream.is_rust() => arguments == name + 2,
        "unreachable" => {
            end == arguments + 2
                && stream.get_symbol(end) != b'{'
                && !matches!(stream.get_previous_text(name), "." | "->")
        }
        "assert" | "__assume" | "__builtin_assume" => {
            is_constant_false(stream, arguments + 1..end - 1)
        }
        _ => is_builtin_marker(text) || unreachable_macros.contains(text),
    };
    is_marker.then_some(end)
}

/// Recognizes `false`, `0` and `!"text"`, also as an operand of `&&`.
fn is_constant_false(stream: &TokenStream, condition: Range<usize>) -> bool {
    let mut has_false_operand = false;
    let mut index = condition.start;
    while index < condition.end {
        let is_operand_start = index == condition.start || stream.get_previous_text(index) == "&&";
        let is_operand_end =
            index + 1 == condition.end || matches!(stream.get_text(index + 1), "&&" | ",");
        match stream.get_text(index) {
            "||" | "?" => return false,
            "false" | "0" => has_false_operand |= is_operand_start && is_operand_end,
            "!" => {
                has_false_operand |= is_operand_start && stream.get_text(index + 1).starts_with('"')
            }
            _ => {}
        }
        index = stream.skip_group(index);
    }
    has_false_operand
}

/// Returns the names of the macros whose every definition in this file leads only to an
/// unreachable marker.
pub fn list_unreachable_macros(stream: &TokenStream, directives: &Directives) -> Vec<String> {
    let mut unreachable_macros = FxHashSet::default();
    let mut other_macros = FxHashSet::default();
    for definition in &directives.macros {
        let name = stream.get_text(definition.name);
        if is_unreachable_macro(stream, definition, &unreachable_macros) {
            unreachable_macros.insert(name.to_owned());
        } else {
            other_macros.insert(name);
        }
    }
    unreachable_macros.retain(|name| !other_macros.contains(name.as_str()));
    itertools::sorted(unreachable_macros).collect()
}

fn is_unreachable_macro(
    stream: &TokenStream,
    definition: &MacroDefinition,
    known_macros: &FxHashSet<String>,
) -> bool {
    let is_marker = |index| find_marker_end(stream, index, known_macros).is_some();
    let name = stream.get_text(definition.name).to_ascii_lowercase();
    let mut body = definition.body.clone();
    if name.ends_with("unreachable") {
        // Such a macro commonly prints a message first.
        return body.any(|index| {
            is_marker(index)
                || is_builtin_marker(stream.get_text(index))
                || matches!(stream.get_text(index), "abort" | "__builtin_trap")
        });
    }
    let is_wrapper = |&index: &usize| {
        matches!(
            stream.get_text(index),
            "do" | "{" | "(" | "::" | "std" | "llvm"
        )
    };
    body.find(|index| !is_wrapper(index)).is_some_and(is_marker)
}

/// Returns the role of each token. `unreachable_macros` has the project's own markers.
pub fn assign_token_roles(
    stream: &TokenStream,
    directives: &Directives,
    unreachable_macros: &FxHashSet<String>,
) -> Vec<TokenRole> {
    let mut roles = vec![TokenRole::Ordinary; stream.tokens().len()];
    for definition in &directives.macros {
        let name = stream.get_text(definition.name);
        if is_builtin_marker(name) || unreachable_macros.contains(name) {
            roles[definition.start..definition.body.end].fill(TokenRole::Unreachable);
        } else if is_debug_output_macro(name) {
            roles[definition.start..definition.body.end].fill(TokenRole::DebugOutput);
        }
    }
    for index in 0..roles.len() {
        if !stream.is_identifier(index) || roles[index] != TokenRole::Ordinary {
            continue;
        }
        if let Some(end) = find_marker_end(stream, index, unreachable_macros) {
            roles[extend_marker(stream, index..end)].fill(TokenRole::Unreachable);
        } else if stream.get_symbol(index + 1) == b'('
            && is_debug_output_macro(stream.get_text(index))
        {
            let mut end = stream.skip_group(index + 1);
            if stream.get_text(end) == "<<" {
                end = stream.find_statement_end(end);
            }
            roles[index + 1..end].fill(TokenRole::DebugOutput);
        }
    }
    roles
}

/// Extends `marker` by the labels that lead only to it, and by the rest of its block.
fn extend_marker(stream: &TokenStream, marker: Range<usize>) -> Range<usize> {
    let mut start = marker.start;
    while matches!(
        stream.get_previous_text(start),
        "::" | "std" | "llvm" | "core" | "hint" | "return"
    ) {
        start -= 1;
    }
    let is_block_statement = matches!(stream.get_previous_text(start), ";" | "{" | "}")
        || find_labels_start(stream, start).is_some();
    let end = if is_block_statement {
        find_block_rest_end(stream, marker)
    } else {
        marker.end
    };
    let mut before_braces = start;
    while matches!(stream.get_previous_text(before_braces), "{" | "unsafe") {
        before_braces -= 1;
    }
    let start = match stream.get_previous_text(before_braces) {
        "else" => before_braces - 1,
        "=>" => {
            stream
                .get_line_tokens(stream.tokens()[before_braces - 1].line)
                .start
        }
        _ => find_labels_start(stream, before_braces).unwrap_or(start),
    };
    start..end
}

/// Returns the first token of the labels that directly precede `statement`.
fn find_labels_start(stream: &TokenStream, statement: usize) -> Option<usize> {
    if stream.get_previous_text(statement) != ":" {
        return None;
    }
    let mut start = statement - 1;
    while start > 0 && !matches!(stream.get_previous_text(start), ";" | "{" | "}") {
        let tokens = stream.tokens();
        if tokens[start - 1].is_in_directive != tokens[start].is_in_directive {
            break;
        }
        start -= 1;
    }
    is_label(stream, start).then_some(start)
}

/// Returns whether `case`, `default` or another label starts at `index`.
pub fn is_label(stream: &TokenStream, index: usize) -> bool {
    stream.get_text(index) == "case"
        || stream.is_identifier(index) && stream.get_symbol(index + 1) == b':'
}

/// Returns the index of the first label, directive or closing bracket after `marker`.
fn find_block_rest_end(stream: &TokenStream, marker: Range<usize>) -> usize {
    if stream.tokens()[marker.start].is_in_directive {
        return marker.end;
    }
    let mut index = marker.end;
    while let Some(token) = stream.tokens().get(index) {
        // A macro can expand to a label.
        let is_macro_statement = stream.is_identifier(index)
            && matches!(stream.get_previous_text(index), ";" | "}")
            && !stream.get_text(index).contains(char::is_lowercase);
        if token.is_in_directive
            || matches!(token.symbol, b'}' | b')' | b']')
            || is_label(stream, index)
            || is_macro_statement
        {
            break;
        }
        index = stream.skip_group(index);
    }
    index
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the tokens that have `role`.
    fn list_tokens(text: &str, path: &str, role: TokenRole) -> String {
        let stream = TokenStream::new(text, path);
        let directives = Directives::new(&stream);
        let macros = list_unreachable_macros(&stream, &directives);
        let roles = assign_token_roles(&stream, &directives, &macros.into_iter().collect());
        let indexes = (0..roles.len()).filter(|&index| roles[index] == role);
        itertools::join(indexes.map(|index| stream.get_text(index)), "")
    }

    fn list_unreachable(text: &str) -> String {
        list_tokens(text, "a.cpp", TokenRole::Unreachable)
    }

    #[test]
    fn labels_before_marker_and_statements_after_it_are_unreachable() {
        assert_eq!(
            list_unreachable(
                "{ case 1: a(); case 2: default: { assert(0 && \"x\"); return b; } case 3: c(); }"
            ),
            "case2:default:{assert(0&&\"x\");returnb;"
        );
    }

    #[test]
    fn statement_after_conditional_marker_is_reachable() {
        assert_eq!(
            list_unreachable(
                "{ if (a) std::unreachable(); b(); c ? d : llvm_unreachable(); e(); }"
            ),
            "std::unreachable()llvm_unreachable()"
        );
    }

    #[test]
    fn label_with_other_statement_is_reachable() {
        assert_eq!(
            list_unreachable("{ default: fail(); __builtin_unreachable(); }"),
            "__builtin_unreachable();"
        );
    }

    #[test]
    fn assertion_that_can_hold_is_no_marker() {
        assert_eq!(
            list_unreachable(
                "{ assert(0 == a); assert(a && 0 || b); assert(f(a, 0)); x.unreachable(); }"
            ),
            ""
        );
    }

    #[test]
    fn macro_that_leads_only_to_marker_is_marker() {
        assert_eq!(
            list_unreachable("#define NEVER() do { assert(!\"x\"); } while (0)\nif (a) NEVER();"),
            "#defineNEVER()do{assert(!\"x\");}while(0)NEVER()"
        );
    }

    #[test]
    fn rust_match_arm_is_unreachable() {
        let text = "match a {\n0 => b,\n_ => unreachable!(),\n1 => c,\n}";
        assert_eq!(
            list_tokens(text, "a.rs", TokenRole::Unreachable),
            "_=>unreachable!()"
        );
    }

    #[test]
    fn debug_output_includes_streamed_operands() {
        let text = "LLVM_DEBUG(a); LDBG() << b; EMIT_DEBUG_INFO(c);";
        assert_eq!(
            list_tokens(text, "a.cpp", TokenRole::DebugOutput),
            "(a)()<<b;"
        );
    }
}
