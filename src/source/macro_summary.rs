//! What the line rules need to know about the macros of a file, without their text.
//!
//! The index stores these types, so the order of their fields is part of format 2.

use serde::{Deserialize, Serialize};

use super::directives::{Directives, MacroDefinition};
use super::position::Position;
use super::token_stream::TokenStream;
use super::unreachable::list_unreachable_macros;

/// Invocations that nest more deeply in a macro body are not followed.
const MAX_CALL_DEPTH: usize = 8;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct MacroSummary {
    /// Sorted by line.
    macros: Vec<FunctionMacro>,
    pub unreachable_macros: Vec<String>,
}

/// A function-like macro.
#[derive(Clone, Serialize, Deserialize)]
pub struct FunctionMacro {
    first_line: u32,
    last_line: u32,
    /// Includes `...`.
    parameter_count: u32,
    uses: Vec<ParameterUse>,
}

/// An occurrence of a parameter in a macro body.
#[derive(Clone, Serialize, Deserialize)]
pub struct ParameterUse {
    parameter_index: u32,
    pub position: Position,
    /// The calls whose arguments contain it, outermost first. Each may be a macro invocation.
    pub enclosing_calls: Vec<EnclosingCall>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct EnclosingCall {
    pub name_position: Position,
    pub argument_index: u32,
}

impl MacroSummary {
    pub fn new(text: &str, path: &str) -> Self {
        if memchr::memmem::find(text.as_bytes(), b"define").is_none() {
            return Self::default();
        }
        let stream = TokenStream::new(text, path);
        let directives = Directives::new(&stream);
        Self {
            macros: directives
                .macros
                .iter()
                .filter(|definition| definition.is_function_like())
                .map(|definition| FunctionMacro::new(&stream, definition))
                .collect(),
            unreachable_macros: list_unreachable_macros(&stream, &directives),
        }
    }

    /// Returns the function-like macro whose definition includes `line`.
    pub fn find_macro(&self, line: u32) -> Option<&FunctionMacro> {
        let index = self.macros.partition_point(|other| other.last_line < line);
        self.macros
            .get(index)
            .filter(|found| found.first_line <= line)
    }
}

impl FunctionMacro {
    fn new(stream: &TokenStream, definition: &MacroDefinition) -> Self {
        let parameters = stream
            .parse_invocation(definition.name)
            .map_or_default(|invocation| invocation.arguments);
        let names: Vec<&str> = parameters
            .iter()
            .map(|tokens| match stream.get_text(tokens.start) {
                "." => "__VA_ARGS__",
                name => name,
            })
            .collect();
        let mut uses = Vec::new();
        // One entry for each open parenthesis. It is `None` unless it follows a name.
        let mut open_calls: Vec<Option<EnclosingCall>> = Vec::new();
        for index in definition.body.clone() {
            match stream.get_symbol(index) {
                b'(' => open_calls.push(stream.is_identifier(index - 1).then(|| EnclosingCall {
                    name_position: stream.get_range(index - 1).start,
                    argument_index: 0,
                })),
                b',' if let Some(Some(call)) = open_calls.last_mut() => call.argument_index += 1,
                b')' => drop(open_calls.pop()),
                _ if stream.is_identifier(index) => {
                    let text = stream.get_text(index);
                    if let Some(parameter_index) = names.iter().position(|name| *name == text) {
                        let calls = open_calls.iter().take(MAX_CALL_DEPTH).flatten();
                        uses.push(ParameterUse {
                            parameter_index: parameter_index as u32,
                            position: stream.get_range(index).start,
                            enclosing_calls: calls.copied().collect(),
                        });
                    }
                }
                _ => {}
            }
        }
        let lines = definition.get_lines(stream);
        Self {
            first_line: *lines.start(),
            last_line: *lines.end(),
            parameter_count: names.len() as u32,
            uses,
        }
    }

    /// Returns where the body uses argument `argument_index`. Extra arguments are variadic.
    pub fn list_uses(&self, argument_index: u32) -> impl Iterator<Item = &ParameterUse> {
        let parameter_index = argument_index.min(self.parameter_count.saturating_sub(1));
        self.uses
            .iter()
            .filter(move |parameter_use| parameter_use.parameter_index == parameter_index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variadic_argument_is_traced_into_nested_call() {
        let summary = MacroSummary::new("\n#define A(x, ...) B(1, (__VA_ARGS__))\n", "a.h");
        let function_macro = summary.find_macro(2).unwrap();
        assert_eq!(function_macro.list_uses(0).count(), 0);
        let call = function_macro.list_uses(5).next().unwrap().enclosing_calls[0];
        assert_eq!(
            (call.name_position, call.argument_index),
            (Position::new(2, 19), 1)
        );
    }
}
