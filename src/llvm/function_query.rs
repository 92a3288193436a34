//! Matches symbols against a function name as a user writes it.

use super::demangle::{demangle, strip_file_prefix};

/// Accepts `run`, `Parser::run`, `run<int>`, `run(int)` and the symbol itself.
pub struct FunctionQuery<'a> {
    text: &'a str,
    normalized: String,
}

impl<'a> FunctionQuery<'a> {
    pub fn new(text: &'a str) -> Self {
        Self {
            text,
            normalized: normalize_spaces(text),
        }
    }

    /// Returns text that every matching symbol contains, so that others need no demangling.
    pub fn get_symbol_substring(&self) -> String {
        let name = strip_template_arguments(&self.text.replace("(anonymous namespace)", ""));
        let qualified_name = name.split('(').next().unwrap_or_default();
        // Mangling abbreviates operators and `std`.
        let is_mangled_verbatim = |word: &&str| {
            !matches!(*word, "" | "std" | "operator")
                && !qualified_name.contains(&format!("operator {word}"))
        };
        let mut words = qualified_name.rsplit(|character| !is_word_character(character));
        words
            .find(is_mangled_verbatim)
            .unwrap_or_default()
            .to_owned()
    }

    pub fn matches(&self, profile_name: &str) -> bool {
        profile_name == self.text
            || strip_file_prefix(profile_name) == self.text
            || self.matches_demangled(&demangle(profile_name, false))
            || self.text.contains('(') && self.matches_demangled(&demangle(profile_name, true))
    }

    fn matches_demangled(&self, demangled: &str) -> bool {
        let name = normalize_spaces(demangled).replace("[abi:cxx11]", "");
        // Rust demangles a method as `<Type>::name` or `<Type as Trait>::name`.
        if let Some((owner, method)) = name
            .strip_prefix('<')
            .and_then(|rest| rest.split_once(">::"))
        {
            let type_name = owner.split(" as ").next().unwrap_or(owner);
            if self.matches_qualified(&format!("{type_name}::{method}")) {
                return true;
            }
        }
        self.matches_qualified(&name)
    }

    fn matches_qualified(&self, name: &str) -> bool {
        let plain_name = strip_template_arguments(name);
        let forms = [
            name,
            &plain_name,
            plain_name.trim_end_matches("::"),
            plain_name.trim_end_matches("const"),
        ];
        forms.iter().any(|form| {
            form.strip_suffix(&self.normalized)
                .is_some_and(|scope| scope.is_empty() || scope.ends_with("::"))
        })
    }
}

fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// Removes the whitespace that does not separate two words.
fn normalize_spaces(name: &str) -> String {
    let mut normalized = String::new();
    for part in name.split_whitespace() {
        if normalized.ends_with(is_word_character) && part.starts_with(is_word_character) {
            normalized.push(' ');
        }
        normalized.push_str(part);
    }
    normalized
}

fn strip_template_arguments(name: &str) -> String {
    let mut stripped = String::new();
    let mut depth = 0;
    for character in name.chars() {
        match character {
            '<' if !stripped.trim_end_matches('<').ends_with("operator") => depth += 1,
            '>' if depth > 0 => depth -= 1,
            _ if depth == 0 => stripped.push(character),
            _ => {}
        }
    }
    stripped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_matches_all(symbol: &str, queries: &[&str]) {
        for text in queries {
            let query = FunctionQuery::new(text);
            assert!(symbol.contains(&query.get_symbol_substring()), "{text}");
            assert!(query.matches(symbol), "{text}");
        }
    }

    #[test]
    fn local_function_matches_with_and_without_file() {
        assert_matches_all("calc.c:helper", &["helper", "calc.c:helper"]);
    }

    #[test]
    fn template_matches_with_and_without_arguments() {
        let queries = [
            "larger",
            "larger<int>",
            "larger<int>(int, int)",
            "larger(int,int)",
        ];
        assert_matches_all("_Z6largerIiET_S0_S0_", &queries);
    }

    #[test]
    fn method_matches_by_any_qualified_suffix() {
        let queries = [
            "sides",
            "Tri::sides",
            "geo::Tri::sides()",
            "Tri::sides() const",
        ];
        assert_matches_all("_ZNK3geo3Tri5sidesEv", &queries);
    }

    #[test]
    fn operator_matches_by_its_source_name() {
        assert_matches_all("_ZN3FoolsEi", &["Foo::operator<<", "operator<<"]);
    }

    #[test]
    fn rust_function_matches_without_hash() {
        assert_matches_all(
            "_ZN4calc5parse17h0123456789abcdefE",
            &["parse", "calc::parse"],
        );
    }

    #[test]
    fn partial_name_and_other_instantiation_do_not_match() {
        assert!(!FunctionQuery::new("ides").matches("_ZNK3geo3Tri5sidesEv"));
        assert!(!FunctionQuery::new("larger<long>").matches("_Z6largerIiET_S0_S0_"));
    }
}
