//! Pass pipelines of `mlir-opt` and of LLVM's `opt`, as a flat list of passes that record their
//! nesting.

use std::sync::Arc;

const MAX_NESTING_DEPTH: usize = 64;

/// One pass, or one registered pipeline.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pass {
    name: String,
    /// The options as written, without their delimiters.
    options: Option<String>,
    /// The groups that contain the pass, outermost first.
    anchors: Arc<[Anchor]>,
}

/// A group of passes, such as `func.func(...)` or `function(...)`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Anchor {
    name: Arc<str>,
    /// The offset of the opening parenthesis, which distinguishes two groups with one name.
    offset: usize,
}

/// How a command line spells its passes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum PipelineSyntax {
    /// `--cse --canonicalize=top-down=false`.
    #[default]
    Flags,
    /// `--pass-pipeline=builtin.module(cse,canonicalize{top-down=false})`.
    Mlir,
    /// `-passes=function(sroa<modify-cfg>,gvn)`.
    Llvm,
}

/// The passes of one command, in order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Pipeline {
    passes: Vec<Pass>,
    syntax: PipelineSyntax,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{reason} at character {}", character_index + 1)]
pub struct PipelineError {
    reason: &'static str,
    character_index: usize,
}

impl Pass {
    /// Creates a pass that is not nested.
    pub fn new(name: &str, options: Option<&str>) -> Self {
        Self {
            name: name.into(),
            options: options.map(String::from),
            anchors: Arc::new([]),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn options(&self) -> Option<&str> {
        self.options.as_deref()
    }

    pub fn with_options(&self, options: Option<String>) -> Self {
        Self {
            options,
            ..self.clone()
        }
    }

    pub fn without_nesting(&self) -> Self {
        Self::new(&self.name, self.options())
    }
}

impl Pipeline {
    /// Creates a pipeline with one flag for each pass.
    pub fn from_flags(passes: Vec<Pass>) -> Self {
        Self {
            passes,
            syntax: PipelineSyntax::Flags,
        }
    }

    /// Parses text such as `builtin.module(func.func(cse,canonicalize{top-down=false}))`.
    pub fn parse_mlir(text: &str) -> Result<Self, PipelineError> {
        Ok(Self {
            passes: parse_passes(text)?,
            syntax: PipelineSyntax::Mlir,
        })
    }

    /// Parses text such as `globalopt,function<eager-inv>(sroa<modify-cfg>,gvn)`.
    pub fn parse_llvm(text: &str) -> Result<Self, PipelineError> {
        let mut passes = parse_passes(text)?;
        for pass in &mut passes {
            if let Some((name, rest)) = pass.name.split_once('<')
                && let Some(options) = rest.strip_suffix('>')
            {
                pass.options = Some(options.to_owned());
                pass.name = name.to_owned();
            }
        }
        Ok(Self {
            passes,
            syntax: PipelineSyntax::Llvm,
        })
    }

    pub fn passes(&self) -> &[Pass] {
        &self.passes
    }

    pub fn syntax(&self) -> PipelineSyntax {
        self.syntax
    }

    /// Whether one group contains every pass, as `--pass-pipeline` requires.
    pub fn has_single_root(&self) -> bool {
        let root = self.passes.first().and_then(|pass| pass.anchors.first());
        self.passes
            .iter()
            .all(|pass| root.is_some() && pass.anchors.first() == root)
    }

    /// Returns a pipeline of `passes` in the same syntax.
    pub fn with_passes(&self, passes: impl Into<Vec<Pass>>) -> Self {
        Self {
            passes: passes.into(),
            syntax: self.syntax,
        }
    }

    /// Appends `passes` inside the outermost group.
    pub fn append_to_root(&self, passes: &[Pass]) -> Self {
        let root = self.passes.first().and_then(|pass| pass.anchors.first());
        let anchors: Arc<[Anchor]> = root.into_iter().cloned().collect();
        let mut pipeline = self.clone();
        for pass in passes {
            pipeline.passes.push(Pass {
                anchors: anchors.clone(),
                ..pass.clone()
            });
        }
        pipeline
    }

    /// Returns the character between two options of a pass.
    pub fn get_option_separator(&self) -> char {
        if self.syntax == PipelineSyntax::Llvm {
            ';'
        } else {
            ' '
        }
    }

    /// Splits the options of `pass` at each separator outside of braces and quotes.
    pub fn split_options<'a>(&self, pass: &'a Pass) -> Vec<&'a str> {
        let text = pass.options().unwrap_or_default();
        let mut options = Vec::new();
        let mut start = 0;
        for (offset, byte, depth) in scan_unquoted_bytes(text) {
            if depth == 0 && char::from(byte) == self.get_option_separator() {
                options.push(&text[start..offset]);
                start = offset + 1;
            }
        }
        options.push(&text[start..]);
        options.retain(|option| !option.is_empty());
        options
    }

    /// Returns the command-line arguments that run the passes.
    pub fn to_args(&self) -> Vec<String> {
        let format_flag = |pass: &Pass| match &pass.options {
            Some(options) => format!("--{}={options}", pass.name),
            None => format!("--{}", pass.name),
        };
        match self.syntax {
            _ if self.passes.is_empty() => Vec::new(),
            PipelineSyntax::Flags => self.passes.iter().map(format_flag).collect(),
            PipelineSyntax::Mlir => vec![format!("--pass-pipeline={}", self.to_text())],
            PipelineSyntax::Llvm => vec![format!("-passes={}", self.to_text())],
        }
    }

    /// Prints the passes as the value of `--pass-pipeline` or `-passes`.
    pub fn to_text(&self) -> String {
        let (open, close) = match self.syntax {
            PipelineSyntax::Llvm => ("<", ">"),
            PipelineSyntax::Flags | PipelineSyntax::Mlir => ("{", "}"),
        };
        let mut text = String::new();
        let mut open_anchors: &[Anchor] = &[];
        for pass in &self.passes {
            let pairs = open_anchors.iter().zip(pass.anchors.iter());
            let shared_count = pairs.take_while(|(left, right)| left == right).count();
            text += &")".repeat(open_anchors.len() - shared_count);
            if !text.is_empty() {
                text.push(',');
            }
            for anchor in &pass.anchors[shared_count..] {
                text.extend([&anchor.name, "("]);
            }
            text += &pass.name;
            if let Some(options) = &pass.options {
                text.extend([open, options, close]);
            }
            open_anchors = &pass.anchors;
        }
        text + &")".repeat(open_anchors.len())
    }
}

fn parse_passes(text: &str) -> Result<Vec<Pass>, PipelineError> {
    let fail = |reason, offset: usize| {
        Err(PipelineError {
            reason,
            character_index: text[..offset].chars().count(),
        })
    };
    let mut passes = Vec::new();
    let mut anchors: Arc<[Anchor]> = Arc::new([]);
    let mut start = 0;
    let mut follows_group = false;
    loop {
        let name_length = text[start..].find([',', '(', ')', '{', '}']);
        let mut end = name_length.map_or(text.len(), |length| start + length);
        let name = text[start..end].trim();
        if name.contains(char::is_whitespace) || (follows_group && !name.is_empty()) {
            return fail("a comma is missing", start);
        }
        let mut options = None;
        if text[end..].starts_with('{') {
            let Some(close) = find_closing_brace(&text[end..]).map(|length| end + length) else {
                return fail("`{` is not closed", end);
            };
            options = Some(text[end + 1..close].trim().to_owned());
            end = text.len() - text[close + 1..].trim_start().len();
        }
        let delimiter = text[end..].chars().next();
        let is_empty_group = delimiter == Some(')') && text[..start].ends_with('(');
        if name.is_empty() {
            if options.is_some() || delimiter == Some('(') || !(follows_group || is_empty_group) {
                return fail("a name is missing", start);
            }
        } else if delimiter != Some('(') {
            passes.push(Pass {
                name: name.into(),
                options,
                anchors: anchors.clone(),
            });
        }
        match (delimiter, anchors.split_last()) {
            (Some('('), _) if anchors.len() == MAX_NESTING_DEPTH => {
                return fail("the nesting is deeper than 64", end);
            }
            (Some('('), _) => {
                let anchor = Anchor {
                    name: name.into(),
                    offset: end,
                };
                anchors = anchors.iter().cloned().chain([anchor]).collect();
            }
            (Some(')'), Some((_, outer_anchors))) => anchors = outer_anchors.into(),
            (Some(')'), None) => return fail("`)` has no matching `(`", end),
            (Some(','), _) => {}
            (Some(_), _) => return fail("a comma is missing or a brace is unmatched", end),
            (None, Some((anchor, _))) => return fail("`(` is not closed", anchor.offset),
            (None, None) => return Ok(passes),
        }
        follows_group = delimiter == Some(')');
        start = end + 1;
    }
}

/// Returns the offset of the `}` that closes the `{` at the start of `text`.
fn find_closing_brace(text: &str) -> Option<usize> {
    let (offset, ..) = scan_unquoted_bytes(text).find(|&(_, _, depth)| depth == 0)?;
    Some(offset)
}

/// Yields the offset of each byte outside of quotes, the byte, and the brace depth after it.
fn scan_unquoted_bytes(text: &str) -> impl Iterator<Item = (usize, u8, usize)> {
    let mut depth = 0usize;
    let mut open_quote = None;
    text.bytes().enumerate().filter_map(move |(offset, byte)| {
        match (open_quote, byte) {
            (Some(quote), _) if quote == byte => open_quote = None,
            (None, b'"' | b'\'') => open_quote = Some(byte),
            (None, b'{') => depth += 1,
            (None, b'}') => depth = depth.saturating_sub(1),
            _ => {}
        }
        open_quote.is_none().then_some((offset, byte, depth))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn subrange_keeps_nesting_and_options() {
        let pipeline =
            Pipeline::parse_mlir("m( a, f(b{x={1,2} y=\"}\"} ,c), f(d), g(), e)").unwrap();
        assert_eq!(pipeline.to_text(), "m(a,f(b{x={1,2} y=\"}\"},c),f(d),e)");
        let subrange = pipeline.with_passes(&pipeline.passes()[2..4]);
        assert_eq!(subrange.to_args(), ["--pass-pipeline=m(f(c),f(d))"]);
    }

    #[test]
    fn llvm_options_are_separated_from_name() {
        let text = "globalopt,function<eager-inv>(simplifycfg<a=1;no-b>,loop(licm))";
        let pipeline = Pipeline::parse_llvm(text).unwrap();
        let pass = &pipeline.passes()[1];
        assert_eq!(
            (pass.name(), pipeline.split_options(pass)),
            ("simplifycfg", vec!["a=1", "no-b"])
        );
        assert_eq!(pipeline.to_args(), [format!("-passes={text}")]);
    }

    #[test]
    fn split_options_respects_braces_and_quotes() {
        let pipeline = Pipeline::parse_mlir("p{a={x y}  b='1 2' c}").unwrap();
        assert_eq!(
            pipeline.split_options(&pipeline.passes()[0]),
            ["a={x y}", "b='1 2'", "c"]
        );
    }

    #[test]
    fn append_to_root_nests_under_outermost_group() {
        let pipeline = Pipeline::parse_mlir("m(f(a))").unwrap();
        let extended = pipeline.append_to_root(&[Pass::new("b", Some("x=1"))]);
        assert_eq!(extended.to_text(), "m(f(a),b{x=1})");
    }

    #[test]
    fn error_names_character_position() {
        let get_error = |text: &str| Pipeline::parse_mlir(text).unwrap_err().to_string();
        assert_eq!(get_error("m(f(a)"), "`(` is not closed at character 2");
        assert_eq!(get_error("m(a,,b)"), "a name is missing at character 5");
        assert_eq!(get_error("a)"), "`)` has no matching `(` at character 2");
        assert!(get_error(&"m(".repeat(100_000)).starts_with("the nesting is deeper"));
    }

    #[test]
    fn printed_pipeline_round_trips() {
        let fragments = [
            "a", "f.g", "é", "(", "(", ")", ")", ",", ",", "{", "}", "{x=1}", " ", "\"",
        ];
        let mut random = fastrand::Rng::with_seed(2);
        let mut parsed_count = 0;
        for _ in 0..50_000 {
            let text: String = (0..random.usize(1..9))
                .map(|_| *random.choice(&fragments).unwrap())
                .collect();
            if let Ok(pipeline) = Pipeline::parse_mlir(&text)
                && !pipeline.passes().is_empty()
            {
                let printed = pipeline.to_text();
                assert_eq!(Pipeline::parse_mlir(&printed).unwrap().to_text(), printed);
                parsed_count += 1;
            }
        }
        assert!(parsed_count > 1000);
    }
}
