//! Finds function definitions in tokens, for the functions that have no coverage mapping.

use std::ops::{Range, RangeInclusive};

use super::token_stream::TokenStream;

/// A function that is not nested in another function. The fields are token indexes.
pub struct FunctionDefinition {
    /// The first token of the declaration.
    pub start: usize,
    /// The identifier before the parameter list, or the keyword `operator`.
    pub name: usize,
    /// From the opening brace to the closing brace.
    pub body: RangeInclusive<usize>,
    /// Whether it is a template or a member of one, so that only a use makes the compiler emit it.
    pub is_template: bool,
}

impl FunctionDefinition {
    pub fn get_body_lines(&self, stream: &TokenStream) -> RangeInclusive<u32> {
        stream.tokens()[*self.body.start()].line..=stream.tokens()[*self.body.end()].line
    }

    /// Returns whether one of `words` precedes the body.
    pub fn has_specifier(&self, stream: &TokenStream, words: &[&str]) -> bool {
        (self.start..*self.body.start()).any(|index| words.contains(&stream.get_text(index)))
    }

    /// Returns whether it can be evaluated at compile time.
    pub fn is_constexpr(&self, stream: &TokenStream) -> bool {
        if stream.is_rust() {
            return (self.start..self.name).any(|index| stream.get_text(index) == "const");
        }
        self.has_specifier(stream, &["constexpr", "consteval"])
    }
}

/// What the tokens of a declaration have shown so far.
#[derive(Default)]
struct Declaration {
    start: Option<usize>,
    /// The function name, once a parameter list has followed it.
    name: Option<usize>,
    is_template: bool,
    /// It has `class`, `namespace`, `impl` or another keyword whose braces contain declarations.
    has_scope_keyword: bool,
    /// It has `=`, `enum` or `macro_rules`, whose braces contain no definitions.
    has_opaque_braces: bool,
    /// It has a `:` before any parameter list, as a class with base classes does.
    has_base_clause: bool,
    has_member_initializers: bool,
}

/// Returns the definitions in source order.
pub fn find_function_definitions(stream: &TokenStream) -> Vec<FunctionDefinition> {
    let mut definitions = Vec::new();
    let mut declaration = Declaration::default();
    // The index after the outermost class template that encloses the current token.
    let mut template_scope_end = 0;
    let mut index = 0;
    while let Some(token) = stream.tokens().get(index) {
        if token.is_in_directive {
            index += 1;
            continue;
        }
        let start = *declaration.start.get_or_insert(index);
        match token.symbol {
            b';' | b'}' => {
                declaration = Declaration::default();
                index += 1;
            }
            b'{' if declaration.is_initializer_brace(stream, index) => {
                index = stream.skip_group(index);
            }
            b'{' => {
                let group_end = stream.skip_group(index);
                if let Some(name) = declaration.find_function_name(stream, index) {
                    let has_auto_parameter =
                        (name..index).any(|parameter| matches!(stream.get_text(parameter), "auto"));
                    definitions.push(FunctionDefinition {
                        start,
                        name,
                        body: index..=group_end - 1,
                        is_template: declaration.is_template
                            || has_auto_parameter
                            || index < template_scope_end,
                    });
                    index = group_end;
                } else if declaration.has_scope_keyword {
                    if declaration.is_template {
                        template_scope_end = template_scope_end.max(group_end);
                    }
                    index += 1;
                } else {
                    index = group_end;
                }
                declaration = Declaration::default();
            }
            _ if stream.is_rust() => index = declaration.read_rust_token(stream, index),
            _ => index = declaration.read_c_token(stream, index),
        }
    }
    definitions
}

impl Declaration {
    /// Returns the index of the next token to read.
    fn read_rust_token(&mut self, stream: &TokenStream, index: usize) -> usize {
        match stream.get_text(index) {
            "fn" if self.name.is_none() && stream.is_identifier(index + 1) => {
                self.name = Some(index + 1);
            }
            "impl" | "mod" | "trait" if self.name.is_none() => self.has_scope_keyword = true,
            _ => {}
        }
        stream.skip_group(index)
    }

    /// Returns the index of the next token to read.
    fn read_c_token(&mut self, stream: &TokenStream, index: usize) -> usize {
        if self.has_opaque_braces {
            return stream.skip_group(index);
        }
        match stream.get_text(index) {
            "template" if stream.get_symbol(index + 1) == b'<' => {
                // `template <>` starts a specialization, which is compiled like a plain function.
                self.is_template |= stream.get_symbol(index + 2) != b'>';
                return skip_template_parameters(stream, index + 1);
            }
            "class" | "struct" | "union" | "namespace" => {
                // A name before the keyword belongs to a macro invocation that has no semicolon.
                self.name = None;
                self.has_scope_keyword = true;
            }
            "extern" if stream.get_symbol(index + 2) == b'{' => self.has_scope_keyword = true,
            "public" | "protected" | "private" if stream.get_symbol(index + 1) == b':' => {
                *self = Self::default();
                return index + 2;
            }
            "operator" => {
                self.name = Some(index);
                return skip_operator_name(stream, index);
            }
            "=" => self.has_opaque_braces = true,
            "enum" => self.has_opaque_braces = is_enum_definition(stream, index),
            ":" if self.name.is_some() && !self.has_scope_keyword => {
                self.has_member_initializers = true;
            }
            ":" => self.has_base_clause = true,
            "(" if self.is_parameter_list(stream, index) => self.name = Some(index - 1),
            _ => {}
        }
        stream.skip_group(index)
    }

    fn is_parameter_list(&self, stream: &TokenStream, parenthesis: usize) -> bool {
        const OTHER_OPERANDS: [&str; 9] = [
            "__attribute__",
            "__declspec",
            "alignas",
            "decltype",
            "explicit",
            "noexcept",
            "requires",
            "sizeof",
            "throw",
        ];
        let previous = stream.get_previous_text(parenthesis);
        let follows_name = previous == ">" || stream.is_identifier(parenthesis.wrapping_sub(1));
        // An annotation macro can follow the real parameter list.
        let is_annotation = self.name.is_some() && !previous.contains(char::is_lowercase);
        follows_name
            && !is_annotation
            && !self.has_base_clause
            && !self.has_member_initializers
            && !OTHER_OPERANDS.contains(&previous)
    }

    /// Returns whether the declaration continues after the braces that `brace` opens.
    fn is_initializer_brace(&self, stream: &TokenStream, brace: usize) -> bool {
        let previous = stream.get_previous_text(brace);
        let follows_member_name = previous == ">" || stream.is_identifier(brace.wrapping_sub(1));
        self.has_opaque_braces
            || previous == "requires"
            || self.has_member_initializers && follows_member_name
    }

    fn find_function_name(&self, stream: &TokenStream, brace: usize) -> Option<usize> {
        // `struct S *f(void) {` is a function, and `struct ALIGNED(8) S {` is not.
        let ends_like_function = matches!(
            stream.get_previous_text(brace),
            ")" | "const" | "noexcept" | "override"
        );
        let is_closed = stream.find_closing_bracket(brace).is_some();
        self.name
            .filter(|_| is_closed && (ends_like_function || !self.has_scope_keyword))
    }
}

/// Returns whether `enum` starts a definition and not a return type.
fn is_enum_definition(stream: &TokenStream, keyword: usize) -> bool {
    (keyword + 1..=keyword + 3).any(|index| matches!(stream.get_symbol(index), b'{' | b':'))
}

/// Returns the index after the `>` that matches the `<` at `opening`.
fn skip_template_parameters(stream: &TokenStream, opening: usize) -> usize {
    let (mut index, mut depth) = (opening + 1, 1);
    while depth > 0 && index < stream.tokens().len() {
        match stream.get_symbol(index) {
            b'<' => depth += 1,
            b'>' => depth -= 1,
            b';' | b'{' | b'}' => break,
            _ => {}
        }
        index = stream.skip_group(index);
    }
    index
}

/// Returns the index after the parameter list of the operator whose keyword is at `keyword`.
fn skip_operator_name(stream: &TokenStream, keyword: usize) -> usize {
    let mut index = stream.skip_group(keyword + 1);
    while index < stream.tokens().len() {
        match stream.get_symbol(index) {
            b'(' => return stream.skip_group(index),
            b';' | b'{' => break,
            _ => index += 1,
        }
    }
    index
}

/// Returns the body, with its braces, of each lambda in `tokens` that initializes a variable.
pub fn find_named_lambdas(
    stream: &TokenStream,
    tokens: Range<usize>,
) -> Vec<RangeInclusive<usize>> {
    let mut bodies = Vec::new();
    let mut index = tokens.start;
    while index < tokens.end {
        if stream.get_symbol(index) == b'(' {
            // In parentheses it may be a macro argument, whose regions are in the macro.
            index = stream.skip_group(index);
            continue;
        }
        let is_lambda = stream.get_symbol(index) == b'='
            && stream.get_symbol(index + 1) == b'['
            && !stream.tokens()[index].is_in_directive;
        index += 1;
        if is_lambda {
            while index < tokens.end && !matches!(stream.get_symbol(index), b'{' | b';') {
                index = stream.skip_group(index);
            }
            if let Some(closing) = stream.find_closing_bracket(index) {
                bodies.push(index..=closing);
            }
        }
    }
    bodies
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the function names, with `<>` after templates.
    fn list_names(text: &str, path: &str) -> Vec<String> {
        let stream = TokenStream::new(text, path);
        let definitions = find_function_definitions(&stream);
        definitions
            .iter()
            .map(|function| {
                let suffix = if function.is_template { "<>" } else { "" };
                format!("{}{suffix}", stream.get_text(function.name))
            })
            .collect()
    }

    #[test]
    fn types_initializers_and_macros_are_not_functions() {
        let text = "#define F(x) { x }\nstruct ALIGNED(8) A : B<sizeof(int)> { int f(int); };\n\
            int t[] = { F(1) }; enum class E : int { C = F(2) }; int u{F(3)};\n\
            auto l = [](int) { return 1; }; DECLARE(a) namespace n { }";
        assert!(list_names(text, "a.h").is_empty());
    }

    #[test]
    fn functions_are_found_in_scopes() {
        let text = "extern \"C\" { struct S *a(void) { return 0; } enum E b(void) { return 0; } }\n\
            namespace n { class C { public: C() : x{1}, y(2) { } int c() const LOCKED(m) { }\n\
            bool operator==(C) { } void operator()(int = 1) { } auto d() -> int { } }; }";
        assert_eq!(
            list_names(text, "a.h"),
            ["a", "b", "C", "c", "operator", "operator", "d"]
        );
    }

    #[test]
    fn members_of_class_templates_are_templates() {
        let text = "template <class T = V<int>> struct S { void a() { } };\n\
            template <class T> T b(T) { } void c(auto x) { } void d() { }";
        assert_eq!(list_names(text, "a.h"), ["a<>", "b<>", "c<>", "d"]);
    }

    #[test]
    fn rust_functions_are_found_in_modules_and_impls() {
        let text = "mod m { impl A { fn a(x: [u8; 2]) -> impl B { } } trait T { fn b(); } }\n\
            struct S { f: fn() } macro_rules! c { () => { fn d() { } } }";
        assert_eq!(list_names(text, "a.rs"), ["a"]);
    }
}
