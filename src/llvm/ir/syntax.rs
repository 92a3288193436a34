//! The keywords of LLVM IR, and the extent of a type or a value in a token list.

use std::ops::Range;

use super::lexer::{TokenKind, TokenList, is_number};

#[rustfmt::skip]
const BINARY_OPCODES: &[&str] = &[
    "add", "sub", "mul", "udiv", "sdiv", "urem", "srem", "shl", "lshr", "ashr", "and", "or", "xor",
    "fadd", "fsub", "fmul", "fdiv", "frem", "icmp", "fcmp",
];
#[rustfmt::skip]
const TERMINATOR_OPCODES: &[&str] = &[
    "br", "ret", "switch", "indirectbr", "invoke", "callbr", "resume", "unreachable", "catchswitch",
    "catchret", "cleanupret",
];
#[rustfmt::skip]
const OTHER_OPCODES: &[&str] = &[
    "store", "call", "load", "alloca", "getelementptr", "phi", "select", "fence", "cmpxchg",
    "atomicrmw", "fneg", "freeze", "va_arg", "landingpad", "catchpad", "cleanuppad",
    "extractelement", "insertelement", "shufflevector", "extractvalue", "insertvalue", "trunc",
    "zext", "sext", "fptrunc", "fpext", "fptoui", "fptosi", "uitofp", "sitofp", "ptrtoint",
    "ptrtoaddr", "inttoptr", "bitcast", "addrspacecast",
];
#[rustfmt::skip]
const PRIMITIVE_TYPES: &[&str] = &[
    "ptr", "void", "label", "float", "double", "half", "bfloat", "fp128", "x86_fp80", "ppc_fp128",
    "x86_mmx", "x86_amx", "metadata", "token",
];
/// Linkage, preemption, visibility and DLL storage, except `external`.
#[rustfmt::skip]
const LINKAGE_KEYWORDS: &[&str] = &[
    "private", "internal", "available_externally", "linkonce", "linkonce_odr", "weak", "weak_odr",
    "common", "dso_local", "dso_preemptable", "hidden", "protected", "dllimport", "dllexport",
];
/// The optional attributes of parameters and return values.
#[rustfmt::skip]
const VALUE_ATTRIBUTES: &[&str] = &[
    "align", "byref", "byval", "captures", "dead_on_return", "dead_on_unwind", "dereferenceable",
    "dereferenceable_or_null", "immarg", "inalloca", "initializes", "inreg", "nest", "noalias",
    "nocapture", "noext", "nofpclass", "nofree", "nonnull", "noundef", "range", "readnone",
    "readonly", "returned", "signext", "sret", "swiftasync", "swifterror", "swiftself", "writable",
    "writeonly", "zeroext", "allocalign", "allocptr",
];

pub fn is_linkage(word: &str) -> bool {
    LINKAGE_KEYWORDS.contains(&word)
}

pub fn is_value_attribute(word: &str) -> bool {
    VALUE_ATTRIBUTES.contains(&word)
}

/// Whether the second operand of `opcode` is written without a type.
pub fn is_binary_opcode(opcode: &str) -> bool {
    BINARY_OPCODES.contains(&opcode)
}

pub fn is_terminator_opcode(opcode: &str) -> bool {
    TERMINATOR_OPCODES.contains(&opcode)
}

pub fn is_opcode(word: &str) -> bool {
    OTHER_OPCODES.contains(&word) || is_terminator_opcode(word) || is_binary_opcode(word)
}

pub fn is_tail_call_marker(word: &str) -> bool {
    matches!(word, "tail" | "musttail" | "notail")
}

/// Returns the index after the type that starts at `start`, if one does.
pub fn skip_type(tokens: &TokenList, start: usize) -> Option<usize> {
    let first = tokens.get_text(start);
    let is_type = match first {
        "{" | "<" => true,
        "[" => tokens.get_text(start + 2) == "x",
        "target" => tokens.get_text(start + 1) == "(",
        _ => {
            tokens.has_kind(start, TokenKind::Local)
                || first.strip_prefix('i').is_some_and(is_number)
                || PRIMITIVE_TYPES.contains(&first)
        }
    };
    if !is_type {
        return None;
    }
    let mut end = tokens.skip_group(start);
    loop {
        end = match tokens.get_text(end) {
            "*" | "(" => tokens.skip_group(end),
            "addrspace" => tokens.skip_keyword(end),
            _ => return Some(end),
        };
    }
}

/// Returns the index after the value that starts at `start`, if one does.
pub fn skip_value(tokens: &TokenList, start: usize) -> Option<usize> {
    let token = tokens.tokens().get(start)?;
    match (token.kind, token.text) {
        (TokenKind::Local | TokenKind::Global, _) => Some(start + 1),
        (TokenKind::Punctuation, "<" | "{" | "[") => Some(tokens.skip_group(start)),
        (
            TokenKind::Word,
            "true" | "false" | "null" | "none" | "undef" | "poison" | "zeroinitializer",
        ) => Some(start + 1),
        (TokenKind::Word, "c" | "dso_local_equivalent" | "no_cfi") => Some(start + 2),
        (TokenKind::Word, word) if is_numeric_literal(word) => Some(start + 1),
        (TokenKind::Word, word)
            if matches!(word, "blockaddress" | "splat" | "ptrauth") || is_opcode(word) =>
        {
            let mut index = start + 1;
            while tokens.has_kind(index, TokenKind::Word) {
                index = if tokens.get_text(index) == "inrange" {
                    tokens.skip_keyword(index)
                } else {
                    index + 1
                };
            }
            (tokens.get_text(index) == "(").then(|| tokens.skip_group(index))
        }
        _ => None,
    }
}

fn is_numeric_literal(word: &str) -> bool {
    matches!(
        word.as_bytes(),
        [b'0'..=b'9' | b'-' | b'+', ..] | [b'u' | b's', b'0', b'x', ..]
    )
}

/// Returns the index at which the trailing `, !name !0` attachments of `range` start, or its end.
pub fn find_attachments(tokens: &TokenList, range: Range<usize>) -> usize {
    let is_attachment = |&index: &usize| {
        tokens.get_text(index) == "," && tokens.has_kind(index + 1, TokenKind::Metadata)
    };
    tokens
        .list_groups(range.clone())
        .find(is_attachment)
        .unwrap_or(range.end)
}

/// Returns the name of an unnamed value, which does not depend on the values before it.
pub fn format_anonymous_name(sigil: char, number: impl std::fmt::Display) -> String {
    format!("{sigil}anon.{number}")
}

/// Joins the tokens of `range` into one line. Numbered globals and block addresses get names.
pub fn join_tokens(tokens: &TokenList, range: Range<usize>) -> String {
    let mut text = String::new();
    for index in range.start..range.end.min(tokens.tokens().len()) {
        let token = &tokens.tokens()[index];
        if token.follows_space && index > range.start {
            text.push(' ');
        }
        // The block is the fourth token after the keyword in `blockaddress(@f, %0)`.
        let is_block_address = || index >= 4 && tokens.get_text(index - 4) == "blockaddress";
        match token.kind {
            TokenKind::Global if token.is_numbered() => {
                text += &format_anonymous_name('@', &token.text[1..])
            }
            TokenKind::Local if token.is_numbered() && is_block_address() => {
                text += &format_anonymous_name('%', &token.text[1..]);
            }
            _ => text += token.text,
        }
    }
    text
}

/// Returns the `%name` of a local value or of a `name:` label.
pub fn format_local_name(token_text: &str) -> String {
    let name = token_text
        .strip_prefix('%')
        .unwrap_or(token_text.trim_suffix(':'));
    if is_number(name) {
        format_anonymous_name('%', name)
    } else {
        format!("%{name}")
    }
}
