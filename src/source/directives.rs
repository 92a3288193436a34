//! Preprocessor conditionals and macro definitions.

use std::ops::{Range, RangeInclusive};

use super::lexer::TokenKind;
use super::token_stream::TokenStream;

/// The text after one `#if`, `#elif` or `#else`, up to the next directive of its conditional.
pub struct ConditionalBranch {
    /// The index of the first branch of the same conditional.
    pub first_branch: usize,
    /// The index of the enclosing branch.
    pub parent: Option<usize>,
    /// The directives of the conditional up to this branch, such as `ifdef A else`.
    pub condition: String,
    /// The tokens between the two directives.
    pub tokens: Range<usize>,
    pub is_include_guard: bool,
}

/// A `#define`. The fields are token indexes.
pub struct MacroDefinition {
    /// The `#`.
    pub start: usize,
    pub name: usize,
    pub body: Range<usize>,
}

impl MacroDefinition {
    pub fn get_lines(&self, stream: &TokenStream) -> RangeInclusive<u32> {
        stream.tokens()[self.start].line..=stream.tokens()[self.body.end - 1].line
    }

    pub fn is_function_like(&self) -> bool {
        self.body.start > self.name + 1
    }
}

#[derive(Default)]
pub struct Directives {
    /// In the order of their first lines.
    pub branches: Vec<ConditionalBranch>,
    pub macros: Vec<MacroDefinition>,
}

impl Directives {
    pub fn new(stream: &TokenStream) -> Self {
        let mut directives = Self::default();
        let mut current_branch: Option<usize> = None;
        for (start, token) in stream.tokens().iter().enumerate() {
            if token.kind != TokenKind::Directive {
                continue;
            }
            let end = stream.find_directive_end(start);
            let keyword = stream.get_text(start + 1);
            let previous = match keyword {
                "define" if start + 2 < end => {
                    directives.macros.push(parse_macro(stream, start..end));
                    continue;
                }
                "if" | "ifdef" | "ifndef" if start + 1 < end => None,
                "elif" | "elifdef" | "elifndef" | "else" | "endif"
                    if start + 1 < end
                        && let Some(branch) = current_branch =>
                {
                    directives.branches[branch].tokens.end = start;
                    current_branch = directives.branches[branch].parent;
                    Some(&directives.branches[branch])
                }
                _ => continue,
            };
            if keyword == "endif" {
                continue;
            }
            let own_condition = (start + 1..end).map(|index| stream.get_text(index));
            // Only the first directive is repeated, so that a long chain stays linear in size.
            let first_condition =
                previous.map(|branch| directives.branches[branch.first_branch].condition.as_str());
            let branch = ConditionalBranch {
                first_branch: previous
                    .map_or(directives.branches.len(), |branch| branch.first_branch),
                parent: current_branch,
                condition: itertools::join(first_condition.into_iter().chain(own_condition), " "),
                tokens: end..stream.tokens().len(),
                is_include_guard: is_include_guard(stream, start..end),
            };
            current_branch = Some(directives.branches.len());
            directives.branches.push(branch);
        }
        directives
    }

    /// Returns the index of the innermost branch that contains `token`.
    pub fn find_branch(&self, token: usize) -> Option<usize> {
        let following = self
            .branches
            .partition_point(|branch| branch.tokens.start <= token);
        let mut candidate = following.checked_sub(1)?;
        while !self.branches[candidate].tokens.contains(&token) {
            candidate = self.branches[candidate].parent?;
        }
        Some(candidate)
    }
}

fn parse_macro(stream: &TokenStream, directive: Range<usize>) -> MacroDefinition {
    let name = directive.start + 2;
    let tokens = stream.tokens();
    let has_parameters =
        stream.get_symbol(name + 1) == b'(' && tokens[name + 1].start == tokens[name].end;
    let body_start = if has_parameters {
        stream.skip_group(name + 1)
    } else {
        name + 1
    };
    MacroDefinition {
        start: directive.start,
        name,
        body: body_start..directive.end,
    }
}

/// Recognizes `#ifndef A` or `#if !defined(A)`, followed by `#define A`.
fn is_include_guard(stream: &TokenStream, directive: Range<usize>) -> bool {
    let is_negated = stream.get_text(directive.start + 1) == "ifndef"
        || stream.get_symbol(directive.start + 2) == b'!';
    let defined_name = stream.get_text(directive.end + 2);
    is_negated
        && stream.get_text(directive.end + 1) == "define"
        && directive
            .into_iter()
            .any(|index| stream.get_text(index) == defined_name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn token_belongs_to_innermost_branch() {
        let text = "#ifndef G\n#define G\n#if A\na\n#else\nb\n#endif\nc\n#endif\nd\n";
        let stream = TokenStream::new(text, "a.h");
        let directives = Directives::new(&stream);
        let get_condition = |line| {
            let branch = directives.find_branch(stream.get_line_tokens(line).start)?;
            Some(directives.branches[branch].condition.as_str())
        };
        assert_eq!(
            [4, 6, 8, 10].map(get_condition),
            [Some("if A"), Some("if A else"), Some("ifndef G"), None]
        );
        assert!(directives.branches[0].is_include_guard);
    }

    #[test]
    fn space_before_parenthesis_makes_object_like_macro() {
        let stream = TokenStream::new("#define A (x)\n#define B(x) x\n", "a.h");
        let macros = Directives::new(&stream).macros;
        assert!(!macros[0].is_function_like() && macros[1].is_function_like());
    }
}
