//! Parser for dependency rules in make syntax: the depfiles of `-MD`, cargo's dep-info files and
//! the `build.make` files of CMake. Recipes, comments and assignments are skipped.

/// `targets: prerequisites`. Paths are unescaped bytes.
#[derive(Debug, Default, PartialEq)]
pub struct MakeRule {
    pub targets: Vec<Vec<u8>>,
    pub prerequisites: Vec<Vec<u8>>,
}

/// Returns the rules in `text` that have at least one prerequisite.
pub fn parse_rules(mut text: &[u8]) -> Vec<MakeRule> {
    let mut rules = Vec::new();
    while !text.is_empty() {
        let is_recipe = text[0] == b'\t';
        let rule = parse_logical_line(&mut text);
        if !is_recipe && !rule.targets.is_empty() && !rule.prerequisites.is_empty() {
            rules.push(rule);
        }
    }
    rules
}

/// Consumes one line with its continuation lines. The rule is empty if the line is not a rule.
fn parse_logical_line(text: &mut &[u8]) -> MakeRule {
    let mut words: Vec<Vec<u8>> = Vec::new();
    let mut word = Vec::new();
    let mut target_count = None;
    let mut is_comment = false;
    loop {
        let is_line_end = matches!(text, [] | [b'\n', ..]);
        let mut is_colon = false;
        let (byte, length) = match *text {
            [] => (None, 0),
            [b'\\', b'\n', ..] => (None, 2),
            [b'\\', b'\r', b'\n', ..] => (None, 3),
            [b' ' | b'\t' | b'\r' | b'\n', ..] => (None, 1),
            _ if is_comment => (None, 1),
            [b'\\', escaped @ (b' ' | b'#' | b':'), ..] | [b'$', escaped @ b'$', ..] => {
                (Some(*escaped), 2)
            }
            [b'#', ..] if word.is_empty() => {
                is_comment = true;
                (None, 1)
            }
            [b':'] | [b':', b' ' | b'\t' | b'\r' | b'\n', ..] if target_count.is_none() => {
                is_colon = true;
                (None, 1)
            }
            // CMake's escape for `=` in a path.
            _ if text.starts_with(b"$(EQUALS)") => (Some(b'='), b"$(EQUALS)".len()),
            [byte, ..] => (Some(*byte), 1),
        };
        *text = &text[length..];
        match byte {
            Some(byte) => word.push(byte),
            None if !word.is_empty() => words.push(std::mem::take(&mut word)),
            None => {}
        }
        if is_colon {
            target_count = Some(words.len());
        }
        if is_line_end {
            break;
        }
    }
    let is_assignment = words
        .get(1)
        .is_some_and(|word| word.ends_with(b"=") && word.len() <= 2);
    match target_count {
        Some(count) if !is_assignment => MakeRule {
            prerequisites: words.split_off(count),
            targets: words,
        },
        _ => MakeRule::default(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_rule(target: &str, prerequisites: &[&str]) -> MakeRule {
        MakeRule {
            targets: vec![target.into()],
            prerequisites: prerequisites.iter().map(|&path| path.into()).collect(),
        }
    }

    #[test]
    fn parse_joins_continuation_lines() {
        let rules = parse_rules(b"a.o: a.c \\\r\n  a.h \\\n\tb.h");
        assert_eq!(rules, [create_rule("a.o", &["a.c", "a.h", "b.h"])]);
    }

    #[test]
    fn parse_unescapes_paths() {
        let rules = parse_rules(b"a\\ b.o : c\\#.c $$d.h e:f.h g$(EQUALS).h\n");
        let expected = create_rule("a b.o", &["c#.c", "$d.h", "e:f.h", "g=.h"]);
        assert_eq!(rules, [expected]);
    }

    #[test]
    fn parse_skips_lines_that_are_not_dependencies() {
        let text = b"# env-dep: A\nA = b: c\na.h:\ninclude x\nb.o: b.c\n\techo a: b\n";
        assert_eq!(parse_rules(text), [create_rule("b.o", &["b.c"])]);
    }

    #[test]
    fn parse_round_trips_random_paths() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let path: String = (0..8)
                .map(|_| random.choice(['a', ' ', '#', '$', '/', 'é']).unwrap())
                .collect();
            let escaped = path
                .replace(' ', "\\ ")
                .replace('#', "\\#")
                .replace('$', "$$");
            let rules = parse_rules(format!("{escaped}: {escaped}\n").as_bytes());
            assert_eq!(rules, [create_rule(&path, &[&path])]);
        }
    }
}
