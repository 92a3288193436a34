//! Finds the parts of a command-line argument that can be paths.

const SEPARATORS: [char; 4] = ['=', ',', ' ', ':'];

/// A part of an argument.
#[derive(Clone, Copy, Debug)]
pub struct PathCandidate<'a> {
    pub text: &'a str,
    /// Whether a flag such as `-I` proves that `text` is a path.
    pub is_certain: bool,
}

/// Returns `argument` with each part replaced for which `replace` returns a value.
///
/// It tries the whole argument, a value that is attached to a flag (`-Iinclude`, `--file=a b`),
/// and then each field of a list (`a=x.mlir b=y.mlir`).
pub fn replace_paths(
    argument: &str,
    replace: &mut impl FnMut(PathCandidate) -> Option<String>,
) -> String {
    if let Some(replaced) = replace_in_field(argument, replace) {
        return replaced;
    }
    if let Some((flag, value)) = argument.split_once('=')
        && let Some(path) = replace_in_field(value, replace)
    {
        return format!("{flag}={path}");
    }
    let mut result = String::with_capacity(argument.len());
    for part in argument.split_inclusive(SEPARATORS) {
        let field = part.trim_end_matches(SEPARATORS);
        let is_name = part.ends_with('=') && !field.contains(['/', '.']);
        let replaced = if is_name {
            None
        } else {
            replace_in_field(field, replace)
        };
        result += replaced.as_deref().unwrap_or(field);
        result += &part[field.len()..];
    }
    result
}

fn replace_in_field(
    field: &str,
    replace: &mut impl FnMut(PathCandidate) -> Option<String>,
) -> Option<String> {
    let mut replace_from = |start: usize, is_certain| {
        let (prefix, text) = field
            .split_at_checked(start)
            .filter(|(_, text)| !text.is_empty())?;
        Some(prefix.to_owned() + &replace(PathCandidate { text, is_certain })?)
    };
    if !field.starts_with('-') {
        return replace_from(0, false);
    }
    if field.contains('=') {
        return None;
    }
    // -okeep, -Iinclude
    if !field.starts_with("--")
        && let Some(replaced) = replace_from(2, is_directory_flag(field.get(..2)?))
    {
        return Some(replaced);
    }
    // -isystem/usr/include, -MF../a.d
    let start = field.find(['/', '.']).filter(|&start| start > 2)?;
    let is_path = ["/", "./", "../"]
        .iter()
        .any(|prefix| field[start..].starts_with(prefix));
    if is_path {
        replace_from(start, true)
    } else {
        None
    }
}

/// Whether the value of `flag` is a directory in every compiler.
pub fn is_directory_flag(flag: &str) -> bool {
    matches!(flag, "-I" | "-L")
}

/// Whether `text` could be a list of several paths.
pub fn contains_separator(text: &str) -> bool {
    text.contains(SEPARATORS)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mark_paths(argument: &str) -> String {
        let paths = [
            "keep",
            "inc",
            "/usr/include",
            "my dir/a.c",
            "a.mlir",
            "../a.d",
        ];
        replace_paths(argument, &mut |candidate| {
            paths
                .contains(&candidate.text)
                .then(|| format!("<{}>", candidate.text))
        })
    }

    #[test]
    fn attached_value_is_found() {
        assert_eq!(mark_paths("-okeep"), "-o<keep>");
        assert_eq!(mark_paths("-isystem/usr/include"), "-isystem</usr/include>");
        assert_eq!(mark_paths("-MF../a.d"), "-MF<../a.d>");
    }

    #[test]
    fn path_with_space_is_found() {
        assert_eq!(mark_paths("my dir/a.c"), "<my dir/a.c>");
        assert_eq!(mark_paths("--file=my dir/a.c"), "--file=<my dir/a.c>");
    }

    #[test]
    fn each_field_of_list_is_found() {
        assert_eq!(
            mark_paths("inc=1 lib=a.mlir,keep"),
            "inc=1 lib=<a.mlir>,<keep>"
        );
        assert_eq!(mark_paths("-Wp,-Iinc"), "-Wp,-I<inc>");
    }

    #[test]
    fn long_flag_is_not_split() {
        assert_eq!(mark_paths("--keep"), "--keep");
    }
}
