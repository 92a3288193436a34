//! Recognizes the edits outside function bodies that only introduce new names.

use super::outline::Outline;
use super::token_diff::TokenEdit;

#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Namespace,
    Class,
    Enumeration,
}

/// Returns the names that `edit` declares, if it only inserts functions, namespace-scope
/// variables and types, or enumerators that renumber no other. Such an edit cannot change the
/// meaning of code that does not use these names.
///
/// `is_fragment` means that the file may be included inside a declaration, as `.inc` files are.
pub fn list_added_names<'a>(
    old: &Outline,
    new: &Outline<'a>,
    edit: &TokenEdit,
    is_fragment: bool,
) -> Option<Vec<&'a [u8]>> {
    let file = new.file;
    let block = new.contexts[edit.new.start].block;
    let has_directive = (file.tokens[edit.new.clone()].iter()).any(|token| token.is_in_directive);
    if !edit.old.is_empty() || has_directive || new.contexts[edit.new.end].block != block {
        return None;
    }
    let scope = match new.blocks[block].parent {
        Some(_) => classify_scope(new, new.blocks[block].open)?,
        None if is_fragment => return None,
        None => Scope::Namespace,
    };
    if scope == Scope::Enumeration {
        let next = edit.new.end;
        let keeps_values = file.get_text(next) == b"}" || file.get_text(next + 1) == b"=";
        let follows_separator = |index: usize| matches!(file.get_text(index - 1), b"," | b"{");
        let names = (edit.new.clone()).filter(|&index| follows_separator(index));
        let starts_enumerator =
            follows_separator(edit.new.start) || file.get_text(edit.new.start) == b",";
        return (keeps_values && starts_enumerator)
            .then(|| names.map(|index| file.get_text(index)).collect());
    }
    let is_boundary = |outline: &Outline, index: usize| outline.contexts[index].statement == index;
    if !is_boundary(new, edit.new.start)
        || !is_boundary(new, edit.new.end)
        || !is_boundary(old, edit.old.start)
    {
        return None;
    }
    let mut names = Vec::new();
    for index in edit.new.clone() {
        let context = new.contexts[index];
        if context.block == block && context.statement == index {
            names.push(find_declared_name(new, index, scope)?);
        }
    }
    Some(names)
}

/// Classifies the block that the `{` at `open` starts.
fn classify_scope(outline: &Outline, open: usize) -> Option<Scope> {
    let mut scope = None;
    for index in outline.contexts[open].statement..open {
        match outline.file.get_text(index) {
            b"=" | b"(" => return None,
            b"namespace" | b"extern" => scope = scope.or(Some(Scope::Namespace)),
            b"enum" => scope = Some(Scope::Enumeration),
            b"class" | b"struct" | b"union" => scope = scope.or(Some(Scope::Class)),
            _ => {}
        }
    }
    scope
}

fn find_declared_name<'a>(
    outline: &Outline<'a>,
    statement: usize,
    scope: Scope,
) -> Option<&'a [u8]> {
    let file = outline.file;
    let mut has_name = false;
    for index in statement..file.tokens.len() {
        match file.get_text(index) {
            b"virtual" | b"operator" | b"using" | b"namespace" | b"friend" => return None,
            b"(" if has_name => return Some(file.get_text(index - 1)),
            // A data member changes the layout of its class.
            b"=" | b"{" | b";" | b"[" | b":" if has_name && scope == Scope::Namespace => {
                return Some(file.get_text(index - 1));
            }
            b"(" | b"=" | b"{" | b";" | b"[" | b":" => return None,
            _ => {}
        }
        // A name with no type before it is a macro or a constructor.
        has_name = index > statement && file.is_identifier(index);
    }
    None
}
