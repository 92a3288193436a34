//! Parses the `--help-hidden` text of a tool that uses LLVM's command-line library.

use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlagKind {
    Switch,
    /// The value may be the next argument.
    TakesValue,
    Pass,
    /// A registered pass pipeline.
    Pipeline,
}

/// The flags of a tool, by their names without dashes.
#[derive(Debug, Default)]
pub struct OptionTable {
    kinds: FxHashMap<String, FlagKind>,
    /// The permitted values of each enumeration flag, in order.
    values: FxHashMap<String, Vec<String>>,
}

const FLAG_INDENT: usize = 2;
const VALUE_INDENT: usize = 4;
/// The options of a pass are indented further.
const PASS_INDENT: usize = 6;

impl OptionTable {
    pub fn parse(help_text: &str) -> Self {
        let mut table = Self::default();
        let mut section_kind = FlagKind::Switch;
        let mut last_name = "";
        for line in help_text.lines() {
            let entry = line.trim();
            let indent = line.len() - line.trim_start().len();
            if entry == "Passes:" || entry.starts_with("Optimizations available") {
                section_kind = FlagKind::Pass;
            } else if entry == "Pass Pipelines:" {
                section_kind = FlagKind::Pipeline;
            } else if indent == VALUE_INDENT
                && let Some(value) = entry
                    .strip_prefix('=')
                    .and_then(|rest| rest.split(' ').next())
            {
                table
                    .values
                    .entry(last_name.to_owned())
                    .or_default()
                    .push(value.to_owned());
            } else if entry.starts_with('-') {
                let entry = entry.trim_start_matches('-');
                let (name, rest) = entry.split_at(entry.find([' ', '=', '[']).unwrap_or(0));
                let kind = match indent {
                    FLAG_INDENT if rest.starts_with("=<") || rest.starts_with(" <") => {
                        FlagKind::TakesValue
                    }
                    FLAG_INDENT => FlagKind::Switch,
                    PASS_INDENT => section_kind,
                    _ => continue,
                };
                // A flag whose value is optional is listed twice, first without the value.
                table.kinds.entry(name.to_owned()).or_insert(kind);
                last_name = name;
            }
        }
        table
    }

    pub fn get_kind(&self, name: &str) -> Option<FlagKind> {
        self.kinds.get(name).copied()
    }

    pub fn has_flag(&self, name: &str) -> bool {
        self.kinds.contains_key(name)
    }

    /// Returns the permitted values of an enumeration flag.
    pub fn get_values(&self, name: &str) -> &[String] {
        self.values.get(name).map_or_default(Vec::as_slice)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HELP_TEXT: &str = "OPTIONS:
  --color               - Use colors
  --compile-to=<value>  - Phase
    =input              -   First
    =end                -   Last
  -o <filename>         - Output
    Passes:
      --cse             -   A pass
        --depth=<int>   - An option of the pass
    Pass Pipelines:
      --lower-all       -   A pipeline
";

    #[test]
    fn kind_follows_section_and_indentation() {
        let table = OptionTable::parse(HELP_TEXT);
        assert_eq!(table.get_kind("color"), Some(FlagKind::Switch));
        assert_eq!(table.get_kind("o"), Some(FlagKind::TakesValue));
        assert_eq!(table.get_kind("cse"), Some(FlagKind::Pass));
        assert_eq!(table.get_kind("lower-all"), Some(FlagKind::Pipeline));
        assert_eq!(table.get_kind("depth"), None);
    }

    #[test]
    fn enumeration_values_keep_their_order() {
        assert_eq!(
            OptionTable::parse(HELP_TEXT).get_values("compile-to"),
            ["input", "end"]
        );
    }
}
