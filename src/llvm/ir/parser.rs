//! Parses the top-level entities and the function bodies of a module.

use std::ops::Range;
use std::rc::Rc;

use itertools::Itertools;

use super::instruction::Text;
use super::instruction_parser::parse_instruction;
use super::lexer::{ParseError, TokenKind, TokenList};
use super::module::{Block, Function, Module, Parameter, Symbol, Variable};
use super::syntax::{self, format_anonymous_name, format_local_name, join_tokens, skip_type};

type Result<T> = std::result::Result<T, ParseError>;

const FUNCTION_CLAUSES: [&str; 8] = [
    "section",
    "partition",
    "comdat",
    "align",
    "gc",
    "prefix",
    "prologue",
    "personality",
];

impl Module {
    /// Parses `text`. Comments, use-list orders and summary entries are dropped.
    pub fn parse(text: &str) -> Result<Self> {
        let tokens = &TokenList::new(text)?;
        let mut module = Self::default();
        let definitions = Rc::make_mut(&mut module.definitions);
        for range in split_groups(tokens, 0..tokens.tokens().len(), starts_entity) {
            let first = tokens.tokens()[range.start];
            let create_line = || Text::from(join_tokens(tokens, range.clone()));
            match (first.kind, first.text) {
                _ if !starts_entity(tokens, range.start) => {
                    return Err(tokens.create_error(range.start, "a top-level entity"));
                }
                (TokenKind::Summary, _) | (_, "uselistorder" | "uselistorder_bb") => {}
                (_, "define" | "declare") => module
                    .symbols
                    .push(Symbol::Function(parse_function(tokens, range)?.into())),
                (TokenKind::Global, _) => module
                    .symbols
                    .push(Symbol::Variable(parse_variable(tokens, range).into())),
                // LLVM rejects an empty attribute group, but ignores a reference to a missing one.
                (_, "attributes") if tokens.get_text(range.start + 4) == "}" => {}
                (_, "attributes") => {
                    definitions.insert(tokens.get_text(range.start + 1).into(), create_line());
                }
                (TokenKind::Word, _) => module.directives.push(create_line()),
                (TokenKind::Metadata, _) if !first.is_numbered() => {
                    module.named_metadata.push(create_line())
                }
                (_, name) => {
                    definitions.insert(name.into(), create_line());
                }
            }
        }
        Ok(module)
    }
}

/// Splits `range` before each group, other than the first, for which `is_start` holds.
fn split_groups(
    tokens: &TokenList,
    range: Range<usize>,
    is_start: fn(&TokenList, usize) -> bool,
) -> Vec<Range<usize>> {
    let starts = tokens
        .list_groups(range.clone())
        .filter(|&index| index == range.start || is_start(tokens, index));
    starts
        .chain([range.end])
        .tuple_windows()
        .map(|(start, end)| start..end)
        .collect()
}

fn starts_entity(tokens: &TokenList, index: usize) -> bool {
    let token = tokens.tokens()[index];
    match (token.kind, token.text, tokens.get_text(index + 1)) {
        (
            TokenKind::Word,
            "define" | "declare" | "source_filename" | "uselistorder" | "uselistorder_bb",
            _,
        )
        | (TokenKind::Word, "target", "triple" | "datalayout")
        | (TokenKind::Word, "module", "asm") => true,
        (TokenKind::Word, "attributes", _) => tokens.has_kind(index + 1, TokenKind::Hash),
        (
            TokenKind::Local
            | TokenKind::Global
            | TokenKind::Metadata
            | TokenKind::Comdat
            | TokenKind::Summary,
            _,
            "=",
        ) => true,
        _ => false,
    }
}

fn parse_variable(tokens: &TokenList, range: Range<usize>) -> Variable {
    let start = range.start + 2;
    let end = syntax::find_attachments(tokens, range.clone());
    let mut declaration = None;
    let mut qualifiers = vec!["external".to_owned()];
    for index in tokens.list_groups(start..end) {
        match tokens.get_text(index) {
            "thread_local" | "addrspace" => {
                qualifiers.push(join_tokens(tokens, index..tokens.skip_keyword(index)))
            }
            "global" | "constant" if let Some(type_end) = skip_type(tokens, index + 1) => {
                qualifiers.push(join_tokens(tokens, index..type_end));
                declaration = Some(qualifiers.join(" ").into());
                break;
            }
            _ => {}
        }
    }
    Variable {
        name: join_tokens(tokens, range.start..range.start + 1).into(),
        definition: join_tokens(tokens, start..end).into(),
        declaration,
        metadata: join_tokens(tokens, end..range.end).into(),
    }
}

fn parse_function(tokens: &TokenList, range: Range<usize>) -> Result<Function> {
    let join = |range| Text::from(join_tokens(tokens, range));
    let mut function = Function::default();
    let name_index = tokens
        .list_groups(range.clone())
        .find(|&index| {
            tokens.has_kind(index, TokenKind::Global) && tokens.get_text(index + 1) == "("
        })
        .ok_or_else(|| tokens.create_error(range.start, "a function name and parameters"))?;
    function.name = join(name_index..name_index + 1);
    parse_prefix(tokens, range.start + 1..name_index, &mut function)?;
    let unnamed_count = parse_parameters(tokens, name_index + 1, &mut function)?;

    let suffix_start = tokens.skip_group(name_index + 1);
    let mut suffix_end = range.end;
    if tokens.get_text(range.start) == "define" {
        suffix_end = tokens
            .list_groups(suffix_start..range.end)
            .last()
            .filter(|&index| tokens.get_text(index) == "{" && tokens.get_text(index + 1) != "}")
            .ok_or_else(|| tokens.create_error(suffix_start, "a function body"))?;
        function.blocks = parse_blocks(tokens, suffix_end + 1..range.end - 1, unnamed_count)?;
    }
    let metadata_start = tokens
        .list_groups(suffix_start..suffix_end)
        .find(|&index| tokens.has_kind(index, TokenKind::Metadata))
        .unwrap_or(suffix_end);
    let clauses_start = tokens
        .list_groups(suffix_start..metadata_start)
        .find(|&index| FUNCTION_CLAUSES.contains(&tokens.get_text(index)))
        .unwrap_or(metadata_start);
    function.attributes = join(suffix_start..clauses_start);
    function.clauses = join(clauses_start..metadata_start);
    function.metadata = join(metadata_start..suffix_end);
    Ok(function)
}

/// Parses the tokens between `define` or `declare` and the function's name.
fn parse_prefix(tokens: &TokenList, range: Range<usize>, function: &mut Function) -> Result<()> {
    let append = |field: &mut Text, range| {
        *field = format!("{field} {}", join_tokens(tokens, range))
            .trim_start()
            .into();
    };
    let mut index = range.start;
    while index < range.end {
        if skip_type(tokens, index).is_some() {
            function.return_type = join_tokens(tokens, index..range.end).into();
            return Ok(());
        }
        let word = tokens.get_text(index);
        let mut end = tokens.skip_keyword(index);
        if tokens.has_kind(index, TokenKind::Metadata) {
            // The metadata attachments of a declaration are dropped.
            if word == "!" {
                end = tokens.skip_group(end);
            }
        } else if syntax::is_linkage(word) || matches!(word, "external" | "extern_weak") {
            append(&mut function.linkage, index..end);
        } else if syntax::is_value_attribute(word) {
            append(&mut function.return_attributes, index..end);
        } else {
            append(&mut function.calling_convention, index..end);
        }
        index = end;
    }
    Err(tokens.create_error(range.start, "a return type"))
}

/// Parses the parameter list at `open_index`. Returns the number of the next unnamed value.
fn parse_parameters(
    tokens: &TokenList,
    open_index: usize,
    function: &mut Function,
) -> Result<usize> {
    let mut next_number = 0;
    for item in tokens.list_items(open_index) {
        if tokens.get_text(item.start) == "..." {
            function.is_variadic = true;
            continue;
        }
        let type_end = skip_type(tokens, item.start)
            .ok_or_else(|| tokens.create_error(item.start, "a parameter type"))?;
        let has_name = type_end < item.end && tokens.has_kind(item.end - 1, TokenKind::Local);
        let name = has_name.then(|| tokens.get_text(item.end - 1));
        function.parameters.push(Parameter {
            ty: join_tokens(tokens, item.start..type_end).into(),
            attributes: join_tokens(tokens, type_end..item.end - usize::from(has_name)).into(),
            name: assign_name(name, &mut next_number),
        });
    }
    Ok(next_number)
}

/// Returns the name that `token_text` defines, or else the implicit name `next_number`.
fn assign_name(token_text: Option<&str>, next_number: &mut usize) -> Text {
    let Some(token_text) = token_text else {
        let name = format_anonymous_name('%', *next_number);
        *next_number = next_number.saturating_add(1);
        return name.into();
    };
    if let Ok(number) = token_text.trim_matches(['%', ':']).parse::<usize>() {
        *next_number = number.saturating_add(1);
    }
    format_local_name(token_text).into()
}

fn starts_statement(tokens: &TokenList, index: usize) -> bool {
    let token = tokens.tokens()[index];
    match token.kind {
        _ if tokens.has_kind(index - 1, TokenKind::Label) => true,
        TokenKind::Label => true,
        TokenKind::Local => tokens.get_text(index + 1) == "=",
        TokenKind::Hash => token.text.starts_with("#dbg_"),
        TokenKind::Word if token.starts_line && tokens.get_text(index - 1) != "=" => {
            syntax::is_opcode(token.text)
                || syntax::is_tail_call_marker(token.text)
                || token.text == "uselistorder"
        }
        _ => false,
    }
}

fn parse_blocks(
    tokens: &TokenList,
    body: Range<usize>,
    mut next_number: usize,
) -> Result<Vec<Block>> {
    let mut blocks: Vec<Block> = Vec::new();
    for statement in split_groups(tokens, body, starts_statement) {
        let first = tokens.tokens()[statement.start];
        if first.text == "uselistorder" {
            continue;
        }
        let label = (first.kind == TokenKind::Label).then_some(first.text);
        let block = match blocks.last_mut() {
            Some(block) if label.is_none() && block.get_terminator().is_none() => block,
            _ => blocks.push_mut(Block {
                label: assign_name(label, &mut next_number),
                instructions: Vec::new(),
            }),
        };
        if first.kind == TokenKind::Local {
            assign_name(Some(first.text), &mut next_number);
        }
        if label.is_none() {
            block
                .instructions
                .push(parse_instruction(tokens, statement)?.into());
        }
    }
    Ok(blocks)
}
