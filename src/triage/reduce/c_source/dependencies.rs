//! Which declarations depend on which, by the identifiers that they contain.
//!
//! Scopes are ignored: an identifier references every declaration of that name.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::source::c_syntax::{Declaration, TokenEdit, TokenKind, TokenTree, list_declarations};

pub struct DependencyGraph {
    tree: TokenTree,
    declarations: Vec<Declaration>,
    /// The indexes of the declarations of each name.
    declarations_by_name: FxHashMap<String, Vec<usize>>,
    occurrence_counts: FxHashMap<String, usize>,
}

impl DependencyGraph {
    pub fn new(tree: TokenTree) -> Self {
        let declarations = list_declarations(&tree);
        let mut declarations_by_name = FxHashMap::<String, Vec<usize>>::default();
        for (index, declaration) in declarations.iter().enumerate() {
            for &name_index in &declaration.name_indexes {
                declarations_by_name
                    .entry(tree.get_text(name_index).into())
                    .or_default()
                    .push(index);
            }
        }
        let mut occurrence_counts = FxHashMap::default();
        for name in list_identifiers(&tree, 0..tree.token_count()) {
            *occurrence_counts.entry(name.to_owned()).or_default() += 1;
        }
        Self {
            tree,
            declarations,
            declarations_by_name,
            occurrence_counts,
        }
    }

    pub fn tree(&self) -> &TokenTree {
        &self.tree
    }

    pub fn declarations(&self) -> &[Declaration] {
        &self.declarations
    }

    pub fn count_occurrences(&self, name: &str) -> usize {
        self.occurrence_counts.get(name).copied().unwrap_or(0)
    }

    pub fn find_declarations(&self, name: &str) -> &[usize] {
        self.declarations_by_name
            .get(name)
            .map_or(&[], Vec::as_slice)
    }

    pub fn list_names(&self, declaration: &Declaration) -> impl Iterator<Item = &str> {
        declaration
            .name_indexes
            .iter()
            .map(|&index| self.tree.get_text(index))
    }

    /// Lists the named declarations whose names occur only where they are declared.
    pub fn list_unreferenced(&self) -> Vec<usize> {
        let is_unreferenced = |&index: &usize| {
            let declaration = &self.declarations[index];
            !declaration.name_indexes.is_empty()
                && self
                    .list_names(declaration)
                    .all(|name| self.count_occurrences(name) == self.find_declarations(name).len())
        };
        (0..self.declarations.len())
            .filter(is_unreferenced)
            .collect()
    }

    /// Returns the edits that remove every declaration that `roots` do not depend on, once `edits`
    /// are applied. With `keeps_unnamed`, a declaration without a name remains if everything that
    /// its signature mentions does.
    pub fn remove_unreachable(
        &self,
        roots: &[usize],
        edits: &[TokenEdit],
        keeps_unnamed: bool,
    ) -> Vec<TokenEdit> {
        let mut is_kept = vec![false; self.declarations.len()];
        let mut used_names = FxHashSet::default();
        let mut worklist = roots.to_vec();
        while !worklist.is_empty() {
            while let Some(index) = worklist.pop() {
                if std::mem::replace(&mut is_kept[index], true) {
                    continue;
                }
                for token_index in self.declarations[index].range.clone() {
                    let name = self.tree.get_text(token_index);
                    if self.tree.has_kind(token_index, TokenKind::Identifier)
                        && !edits.iter().any(|edit| edit.range.contains(&token_index))
                        && used_names.insert(name)
                    {
                        worklist.extend(self.find_declarations(name));
                    }
                }
            }
            if keeps_unnamed {
                let is_attached = |&index: &usize| {
                    !is_kept[index] && self.is_attached(&self.declarations[index], &used_names)
                };
                worklist.extend((0..self.declarations.len()).filter(is_attached));
            }
        }
        let removed = self
            .declarations
            .iter()
            .zip(is_kept)
            .filter(|(_, is_kept)| !is_kept);
        removed
            .map(|(declaration, _)| TokenEdit::remove(declaration.range.clone()))
            .collect()
    }

    /// Whether `declaration` has no name, and its signature mentions only `used_names`.
    fn is_attached(&self, declaration: &Declaration, used_names: &FxHashSet<&str>) -> bool {
        if !declaration.name_indexes.is_empty() {
            return false;
        }
        let range = declaration.range.clone();
        let body = self
            .tree
            .list_groups(range.clone())
            .find(|&index| self.tree.get_text(index) == "{");
        let mut names = list_identifiers(&self.tree, range.start..body.unwrap_or(range.end));
        names.all(|name| used_names.contains(name) || self.find_declarations(name).is_empty())
    }
}

fn list_identifiers(tree: &TokenTree, range: Range<usize>) -> impl Iterator<Item = &str> {
    range
        .filter(|&index| tree.has_kind(index, TokenKind::Identifier))
        .map(|index| tree.get_text(index))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOURCE: &str =
        "struct A {}; struct B {}; int operator+(A, A); int operator-(B, B); void f(A a) { B b; }";

    fn keep_dependencies_of_last(edits: &[TokenEdit]) -> String {
        let graph = DependencyGraph::new(TokenTree::new(SOURCE.into()));
        graph
            .tree()
            .print_with_edits(&graph.remove_unreachable(&[4], edits, true))
            .0
    }

    #[test]
    fn used_types_and_their_operators_are_kept() {
        assert_eq!(keep_dependencies_of_last(&[]).trim(), SOURCE);
    }

    #[test]
    fn removed_use_releases_type_and_operator() {
        let token_count = TokenTree::new(SOURCE.into()).token_count();
        let text =
            keep_dependencies_of_last(&[TokenEdit::remove(token_count - 4..token_count - 1)]);
        assert_eq!(
            text,
            "struct A {}; int operator+(A, A); void f(A a) { B b; }\n"
        );
    }
}
