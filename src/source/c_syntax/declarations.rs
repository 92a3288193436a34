//! Splits tokens into statements, and finds the names that declarations introduce.

use std::ops::Range;

use super::tokens::{TokenKind, TokenTree};

/// A declaration at namespace scope, other than a namespace or a linkage block.
#[derive(Debug)]
pub struct Declaration {
    pub range: Range<usize>,
    /// The indexes of the identifiers that it introduces. Empty for an operator, an out-of-line
    /// member, a using-declaration and the like.
    pub name_indexes: Vec<usize>,
}

/// Splits `range` into its statements, members or declarations.
pub fn split_statements(tree: &TokenTree, range: Range<usize>) -> Vec<Range<usize>> {
    let mut statements = Vec::new();
    let mut start = range.start;
    while start < range.end {
        let end = find_statement_end(tree, start..range.end).min(range.end);
        statements.push(start..end);
        start = end;
    }
    statements
}

fn find_statement_end(tree: &TokenTree, range: Range<usize>) -> usize {
    if tree.has_kind(range.start, TokenKind::Directive) {
        return range.start + 1;
    }
    let mut is_class = false;
    let mut has_initializer = false;
    let mut is_in_requirement = false;
    let mut index = range.start;
    while index < range.end {
        let end = tree.skip_group_or_template_arguments(index);
        match tree.get_text(index) {
            ";" if tree.get_text(end) != "else" => return end,
            "class" | "struct" | "union" | "enum" => is_class = true,
            "=" if tree.get_previous_text(index) != "operator" => has_initializer = true,
            "return" => has_initializer = true,
            "requires" => {
                is_in_requirement =
                    matches!(tree.get_previous_text(index), "requires" | "&&" | "||")
            }
            // In `struct A f() {}`, the keyword belongs to the return type.
            "(" if index > 0 && tree.has_kind(index - 1, TokenKind::Identifier) => is_class = false,
            "{" if is_in_requirement => is_in_requirement = false,
            "{" if !is_class && !has_initializer => {
                let is_do_loop = tree.get_text(range.start) == "do";
                if !is_do_loop
                    && !matches!(
                        tree.get_text(end),
                        ";" | "," | "{" | "(" | "." | "else" | "catch"
                    )
                {
                    return end;
                }
            }
            _ => {}
        }
        index = end;
    }
    range.end
}

/// Lists the declarations of the file in order, including those in namespaces.
pub fn list_declarations(tree: &TokenTree) -> Vec<Declaration> {
    let mut declarations = Vec::new();
    let mut stack = split_statements(tree, 0..tree.token_count());
    stack.reverse();
    while let Some(range) = stack.pop() {
        match find_namespace_body(tree, range.clone()) {
            Some(body) => stack.extend(split_statements(tree, body).into_iter().rev()),
            None => declarations.push(Declaration {
                name_indexes: find_declared_names(tree, range.clone()),
                range,
            }),
        }
    }
    declarations
}

fn find_namespace_body(tree: &TokenTree, range: Range<usize>) -> Option<Range<usize>> {
    let start = range.start;
    let is_namespace = match [tree.get_text(start), tree.get_text(start + 1)] {
        ["namespace", _] | ["inline", "namespace"] => true,
        ["extern", language] => language.starts_with('"') && tree.get_text(start + 2) == "{",
        _ => false,
    };
    let open_index = tree
        .list_groups(range)
        .find(|&index| is_namespace && tree.get_text(index) == "{")?;
    tree.get_content(open_index)
}

fn find_declared_names(tree: &TokenTree, range: Range<usize>) -> Vec<usize> {
    let list_identifiers =
        |range: Range<usize>| range.filter(|&index| tree.has_kind(index, TokenKind::Identifier));
    let mut names = Vec::new();
    let mut is_enum = false;
    let mut is_in_initializer = false;
    let mut index = range.start;
    while index < range.end {
        let content = tree.get_content(index).unwrap_or_default();
        match tree.get_text(index) {
            "enum" => is_enum = true,
            // `new` and `delete` expressions reference their operators by these tokens.
            "operator" => return list_identifiers(index + 1..index + 2).collect(),
            "=" | ":" => is_in_initializer = true,
            "," => is_in_initializer = false,
            "{" => {
                is_in_initializer = false;
                names.extend(list_identifiers(content).filter(|_| is_enum));
            }
            "(" if !is_in_initializer && matches!(tree.get_text(index + 1), "*" | "&") => {
                names.extend(list_identifiers(content).next());
                return names;
            }
            _ if tree.has_kind(index, TokenKind::Identifier) && !is_in_initializer => {
                let next_index = tree.skip_template_arguments(index + 1).unwrap_or(index + 1);
                let next = tree.get_text(next_index);
                let is_function =
                    next == "(" && !matches!(tree.get_text(next_index + 1), "*" | "&");
                let ends_declarator = matches!(
                    next,
                    ";" | "=" | "[" | "," | "{" | ":" | "final" | "__attribute__" | "__asm__"
                );
                if (is_function || ends_declarator)
                    && !matches!(tree.get_previous_text(index), "::" | "~" | "namespace")
                {
                    names.push(index);
                }
                if is_function {
                    return names;
                }
            }
            _ => {}
        }
        index = tree.skip_group_or_template_arguments(index);
    }
    names
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;
    use crate::source::c_syntax::tokens::TokenEdit;

    /// Returns the space-separated names of each declaration.
    fn list_names(source: &str) -> Vec<String> {
        let tree = TokenTree::new(source.into());
        let format_names = |declaration: &Declaration| {
            declaration
                .name_indexes
                .iter()
                .map(|&index| tree.get_text(index))
                .join(" ")
        };
        list_declarations(&tree).iter().map(format_names).collect()
    }

    #[test]
    fn class_ends_at_semicolon_and_function_at_brace() {
        let source =
            "typedef struct A { int x; } B; struct A f(int a) { return g(); } int c[] = {1}, d;";
        assert_eq!(list_names(source), ["A B", "f", "c d"]);
    }

    #[test]
    fn namespaces_are_transparent() {
        let source = "namespace n { extern \"C\" { enum E { a, b }; } void (*p)(int q); }";
        assert_eq!(list_names(source), ["E a b", "p"]);
    }

    #[test]
    fn template_parameters_are_not_declared_names() {
        let source =
            "template <class T, int N = 1> T f(T t) {} template <> struct S<int> : Base {};";
        assert_eq!(list_names(source), ["f", "S"]);
    }

    #[test]
    fn out_of_line_members_and_operators_have_no_name() {
        let source = "A::A() : x{1}, y{2} {} bool operator==(A a, A b) {} using n::f; void *operator new(long);";
        assert_eq!(list_names(source), ["", "", "", "new"]);
    }

    #[test]
    fn statements_cover_random_token_sequences() {
        let vocabulary = [
            "{",
            "}",
            "(",
            ")",
            "<",
            ">",
            ";",
            "a",
            "é",
            "namespace",
            "struct",
            "=",
            "\"",
            "\n#",
            "operator",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let tree = TokenTree::new(
                (0..20)
                    .map(|_| random.choice(vocabulary).unwrap())
                    .join(" "),
            );
            list_declarations(&tree);
            let edits: Vec<_> = split_statements(&tree, 0..tree.token_count())
                .into_iter()
                .map(TokenEdit::remove)
                .collect();
            assert_eq!(tree.print_with_edits(&edits).1, 0, "{}", tree.source());
        }
    }
}
