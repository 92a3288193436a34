//! Variable scopes and expansion in a ninja manifest.

use std::rc::Rc;

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

use super::lexer::{Template, TemplatePart};

/// The maximum size of an expanded value. Nested references can grow exponentially.
const MAX_VALUE_SIZE: usize = 16 << 20;
/// The maximum nesting of references between the variables of a rule.
const MAX_REFERENCE_DEPTH: usize = 16;

pub(super) type Variables = FxHashMap<Vec<u8>, Vec<u8>>;
pub(super) type Rule = FxHashMap<Vec<u8>, Template>;

#[derive(Clone, Copy)]
pub(super) struct ScopeId(usize);

/// The variables and rules of the main file or of one `subninja` file.
#[derive(Default)]
struct Scope {
    parent: Option<ScopeId>,
    variables: Variables,
    rules: FxHashMap<Vec<u8>, Rc<Rule>>,
}

#[derive(Default)]
pub(super) struct Scopes(Vec<Scope>);

impl Scopes {
    pub fn add_scope(&mut self, parent: Option<ScopeId>) -> ScopeId {
        self.0.push(Scope {
            parent,
            ..Scope::default()
        });
        ScopeId(self.0.len() - 1)
    }

    pub fn set_variable(&mut self, scope: ScopeId, name: &[u8], value: Vec<u8>) {
        self.0[scope.0].variables.insert(name.to_vec(), value);
    }

    pub fn add_rule(&mut self, scope: ScopeId, name: &[u8], rule: Rule) {
        self.0[scope.0].rules.insert(name.to_vec(), Rc::new(rule));
    }

    fn iter_ancestors(&self, scope: ScopeId) -> impl Iterator<Item = &Scope> {
        std::iter::successors(Some(&self.0[scope.0]), |scope| {
            Some(&self.0[scope.parent?.0])
        })
    }

    /// An undefined variable is empty.
    pub fn get_variable(&self, scope: ScopeId, name: &[u8]) -> &[u8] {
        let value = self
            .iter_ancestors(scope)
            .find_map(|scope| scope.variables.get(name));
        value.map_or(&[], Vec::as_slice)
    }

    pub fn find_rule(&self, scope: ScopeId, name: &[u8]) -> Option<Rc<Rule>> {
        self.iter_ancestors(scope)
            .find_map(|scope| scope.rules.get(name).cloned())
    }

    /// Expands `template`. `locals` take precedence over the variables of `scope`.
    pub fn expand(
        &self,
        template: &Template,
        scope: ScopeId,
        locals: &Variables,
    ) -> Result<Vec<u8>> {
        expand_template(template, |name, value| {
            match locals.get(name) {
                Some(local) => value.extend_from_slice(local),
                None => value.extend_from_slice(self.get_variable(scope, name)),
            }
            Ok(())
        })
    }
}

fn expand_template(
    template: &Template,
    append_variable: impl Fn(&[u8], &mut Vec<u8>) -> Result<()>,
) -> Result<Vec<u8>> {
    let mut value = Vec::new();
    for part in &template.0 {
        match part {
            TemplatePart::Text(text) => value.extend_from_slice(text),
            TemplatePart::Variable(name) => append_variable(name, &mut value)?,
        }
        ensure!(
            value.len() <= MAX_VALUE_SIZE,
            "a value exceeds {MAX_VALUE_SIZE} bytes"
        );
    }
    Ok(value)
}

/// The variables that one build statement sees.
#[derive(Clone, Copy)]
pub(super) struct StatementEnvironment<'a> {
    pub scopes: &'a Scopes,
    pub scope: ScopeId,
    pub rule: &'a Rule,
    pub locals: &'a Variables,
    pub explicit_inputs: &'a [Vec<u8>],
    pub explicit_outputs: &'a [Vec<u8>],
    /// `$in` and `$out` are quoted for the shell, as in a command.
    pub quotes_paths: bool,
}

impl StatementEnvironment<'_> {
    pub fn get_variable(&self, name: &str) -> Result<Vec<u8>> {
        self.expand_variable(name.as_bytes(), 0)
    }

    fn expand_variable(&self, name: &[u8], depth: usize) -> Result<Vec<u8>> {
        ensure!(
            depth <= MAX_REFERENCE_DEPTH,
            "the variables of a rule form a cycle"
        );
        // A statement without variables of its own uses those of its file in their stead, so
        // that these override the rule's.
        let locals = if self.locals.is_empty() {
            &self.scopes.0[self.scope.0].variables
        } else {
            self.locals
        };
        Ok(match name {
            b"in" => self.join_paths(self.explicit_inputs, b' '),
            b"in_newline" => self.join_paths(self.explicit_inputs, b'\n'),
            b"out" => self.join_paths(self.explicit_outputs, b' '),
            _ if let Some(value) = locals.get(name) => value.clone(),
            _ if let Some(template) = self.rule.get(name) => {
                expand_template(template, |name, value| {
                    value.extend(self.expand_variable(name, depth + 1)?);
                    Ok(())
                })?
            }
            _ => self.scopes.get_variable(self.scope, name).to_vec(),
        })
    }

    /// The quoting must equal ninja's byte for byte, because the command is compared by its hash.
    fn join_paths(&self, paths: &[Vec<u8>], separator: u8) -> Vec<u8> {
        let is_safe = |byte: &u8| byte.is_ascii_alphanumeric() || b"_+-./".contains(byte);
        let mut joined = Vec::new();
        for path in paths {
            if !joined.is_empty() {
                joined.push(separator);
            }
            if self.quotes_paths && !path.iter().all(is_safe) {
                let pieces: Vec<&[u8]> = path.split(|&byte| byte == b'\'').collect();
                joined.push(b'\'');
                joined.extend(pieces.join(br"'\''".as_slice()));
                joined.push(b'\'');
            } else {
                joined.extend_from_slice(path);
            }
        }
        joined
    }
}
