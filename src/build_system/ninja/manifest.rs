//! Parser for `build.ninja` and the files that it includes.

use std::rc::Rc;

use anyhow::{Context, Result, ensure};

use super::lexer::{Lexer, Template};
use super::variables::{Rule, ScopeId, Scopes, StatementEnvironment, Variables};
use crate::source::paths::normalize_path_bytes;

/// The maximum nesting of `include` and `subninja`.
const MAX_INCLUDE_DEPTH: usize = 32;

/// Returns the content of an included file, given its path in the manifest.
pub type FileReader<'a> = &'a dyn Fn(&[u8]) -> Result<Vec<u8>>;

/// A manifest with all variables expanded. Paths are relative to the build directory.
#[derive(Debug)]
pub struct Manifest {
    /// The value of `builddir`, the directory of ninja's logs.
    pub log_directory: Vec<u8>,
    pub statements: Vec<BuildStatement>,
}

#[derive(Debug, Default)]
pub struct BuildStatement {
    /// The explicit and implicit outputs. There is at least one.
    pub outputs: Vec<Vec<u8>>,
    /// The explicit and implicit inputs, without order-only inputs and validations.
    pub inputs: Vec<Vec<u8>>,
    /// The text that ninja hashes: the command and its response file. `None` for `phony`.
    pub command: Option<Vec<u8>>,
    /// A hash of `command` with `$in` expanded to nothing.
    pub flags_hash: Option<u64>,
    /// Empty if there is none.
    pub depfile: Vec<u8>,
    pub uses_deps_log: bool,
    pub is_restat: bool,
    pub is_generator: bool,
}

impl Manifest {
    pub fn parse(text: &[u8], read_file: FileReader) -> Result<Self> {
        let mut parser = Parser {
            read_file,
            scopes: Scopes::default(),
            statements: Vec::new(),
        };
        let root_scope = parser.scopes.add_scope(None);
        parser.parse_file(text, root_scope, 0)?;
        // A rule sees the last value of each variable, so it is expanded after the whole file.
        let expand = |statement: ParsedStatement| statement.expand_rule(&parser.scopes);
        Ok(Self {
            statements: parser
                .statements
                .into_iter()
                .map(expand)
                .collect::<Result<_>>()?,
            log_directory: parser.scopes.get_variable(root_scope, b"builddir").to_vec(),
        })
    }
}

/// A build statement whose paths are expanded and whose rule is not.
struct ParsedStatement {
    statement: BuildStatement,
    explicit_input_count: usize,
    explicit_output_count: usize,
    /// `None` for `phony`.
    rule: Option<Rc<Rule>>,
    scope: ScopeId,
    locals: Variables,
}

impl ParsedStatement {
    fn expand_rule(self, scopes: &Scopes) -> Result<BuildStatement> {
        let Some(rule) = &self.rule else {
            return Ok(self.statement);
        };
        let environment = StatementEnvironment {
            scopes,
            scope: self.scope,
            rule,
            locals: &self.locals,
            explicit_inputs: &self.statement.inputs[..self.explicit_input_count],
            explicit_outputs: &self.statement.outputs[..self.explicit_output_count],
            quotes_paths: true,
        };
        let without_inputs = StatementEnvironment {
            explicit_inputs: &[],
            ..environment
        };
        let unquoted = StatementEnvironment {
            quotes_paths: false,
            ..environment
        };
        let is_set = |name| {
            environment
                .get_variable(name)
                .map(|value| !value.is_empty())
        };
        Ok(BuildStatement {
            command: Some(expand_command(environment)?),
            flags_hash: Some(murmur2::murmur64a(&expand_command(without_inputs)?, 0)),
            depfile: unquoted.get_variable("depfile")?,
            uses_deps_log: is_set("deps")?,
            is_restat: is_set("restat")?,
            is_generator: is_set("generator")?,
            ..self.statement
        })
    }
}

fn expand_command(environment: StatementEnvironment) -> Result<Vec<u8>> {
    let mut command = environment.get_variable("command")?;
    let response_file_content = environment.get_variable("rspfile_content")?;
    if !response_file_content.is_empty() {
        command.extend_from_slice(b";rspfile=");
        command.extend(response_file_content);
    }
    Ok(command)
}

struct Parser<'a> {
    read_file: FileReader<'a>,
    scopes: Scopes,
    statements: Vec<ParsedStatement>,
}

impl Parser<'_> {
    fn parse_file(&mut self, text: &[u8], scope: ScopeId, depth: usize) -> Result<()> {
        ensure!(
            depth <= MAX_INCLUDE_DEPTH,
            "includes are nested more than {MAX_INCLUDE_DEPTH} levels deep"
        );
        let mut lexer = Lexer::new(text);
        loop {
            lexer.skip_to_next_line();
            if lexer.is_at_end() {
                return Ok(());
            }
            self.parse_declaration(&mut lexer, scope, depth)
                .with_context(|| format!("line {}", lexer.get_line_number()))?;
        }
    }

    fn parse_declaration(&mut self, lexer: &mut Lexer, scope: ScopeId, depth: usize) -> Result<()> {
        match lexer.read_identifier()? {
            b"build" => self.parse_build_statement(lexer, scope)?,
            keyword @ (b"rule" | b"pool") => {
                let name = lexer.read_identifier()?;
                lexer.expect_line_end()?;
                let variables = parse_indented_variables(lexer)?;
                if keyword == b"rule" {
                    self.scopes.add_rule(scope, name, variables);
                }
            }
            b"default" => {
                lexer.read_paths()?;
                lexer.expect_line_end()?;
            }
            keyword @ (b"include" | b"subninja") => {
                let paths =
                    self.expand_paths(&lexer.read_paths()?, scope, &Variables::default())?;
                let path = paths.first().context("expected a path")?;
                let file_scope = match keyword {
                    b"include" => scope,
                    _ => self.scopes.add_scope(Some(scope)),
                };
                self.parse_file(&(self.read_file)(path)?, file_scope, depth + 1)
                    .with_context(|| format!("in {}", String::from_utf8_lossy(path)))?;
                lexer.expect_line_end()?;
            }
            name => {
                let template = lexer.read_assigned_value()?;
                let value = self
                    .scopes
                    .expand(&template, scope, &Variables::default())?;
                self.scopes.set_variable(scope, name, value);
            }
        }
        Ok(())
    }

    /// Parses `OUTPUTS | IMPLICIT: RULE INPUTS | IMPLICIT || ORDER_ONLY |@ VALIDATIONS`.
    fn parse_build_statement(&mut self, lexer: &mut Lexer, scope: ScopeId) -> Result<()> {
        let mut outputs = lexer.read_paths()?;
        let explicit_output_count = outputs.len();
        if lexer.accept_token("|") {
            outputs.extend(lexer.read_paths()?);
        }
        ensure!(!outputs.is_empty(), "expected an output");
        lexer.expect_token(":")?;
        let rule =
            match lexer.read_identifier()? {
                b"phony" => None,
                name => Some(self.scopes.find_rule(scope, name).with_context(|| {
                    format!("unknown rule `{}`", String::from_utf8_lossy(name))
                })?),
            };
        let mut inputs = lexer.read_paths()?;
        let explicit_input_count = inputs.len();
        loop {
            if lexer.accept_token("||") || lexer.accept_token("|@") {
                lexer.read_paths()?;
            } else if lexer.accept_token("|") {
                inputs.extend(lexer.read_paths()?);
            } else {
                break;
            }
        }
        lexer.expect_line_end()?;

        let mut locals = Variables::default();
        for (name, template) in parse_indented_variables(lexer)? {
            locals.insert(
                name,
                self.scopes
                    .expand(&template, scope, &Variables::default())?,
            );
        }
        let statement = BuildStatement {
            outputs: self.expand_paths(&outputs, scope, &locals)?,
            inputs: self.expand_paths(&inputs, scope, &locals)?,
            ..BuildStatement::default()
        };
        self.statements.push(ParsedStatement {
            statement,
            explicit_input_count,
            explicit_output_count,
            rule,
            scope,
            locals,
        });
        Ok(())
    }

    fn expand_paths(
        &self,
        templates: &[Template],
        scope: ScopeId,
        locals: &Variables,
    ) -> Result<Vec<Vec<u8>>> {
        let expand = |template| {
            Ok(normalize_path_bytes(
                &self.scopes.expand(template, scope, locals)?,
            ))
        };
        templates.iter().map(expand).collect()
    }
}

fn parse_indented_variables(lexer: &mut Lexer) -> Result<Rule> {
    let mut variables = Rule::default();
    while lexer.skip_to_next_line() {
        let name = lexer.read_identifier()?;
        variables.insert(name.to_vec(), lexer.read_assigned_value()?);
    }
    Ok(variables)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every included file sets `flags` and has one build statement.
    fn parse(text: &str) -> Result<Vec<BuildStatement>> {
        let read_file = |_: &[u8]| Ok(b"flags = -O1\nbuild inner: cc x\n".to_vec());
        Ok(Manifest::parse(text.as_bytes(), &read_file)?.statements)
    }

    fn parse_commands(statements: &str) -> Vec<String> {
        let text =
            format!("flags = -O0\nrule cc\n  command = cc $flags $in -o ${{out}}\n{statements}");
        let commands = parse(&text)
            .unwrap()
            .into_iter()
            .flat_map(|statement| statement.command);
        commands
            .map(|command| String::from_utf8(command).unwrap())
            .collect()
    }

    #[test]
    fn parse_omits_order_only_inputs_and_validations() {
        let statements = parse("build a | b: phony ./c | d/../e || f |@ g\n").unwrap();
        assert_eq!(statements[0].outputs, [b"a", b"b"]);
        assert_eq!(statements[0].inputs, [b"c", b"e"]);
    }

    #[test]
    fn statement_variable_overrides_file_variable() {
        let commands = parse_commands("build a: cc b\n  # comment\n  flags = $flags -g\n");
        assert_eq!(commands, ["cc -O0 -g b -o a"]);
    }

    #[test]
    fn command_quotes_explicit_paths() {
        let commands = parse_commands("build a$ b: cc c$:d $\r\n    it's | e\r\n");
        assert_eq!(commands, [r"cc -O0 'c:d' 'it'\''s' -o 'a b'"]);
    }

    #[test]
    fn subninja_has_its_own_scope() {
        let commands = parse_commands("subninja other\nbuild a: cc b\n");
        assert_eq!(commands, ["cc -O1 x -o inner", "cc -O0 b -o a"]);
    }

    #[test]
    fn include_shares_the_scope() {
        assert_eq!(
            parse_commands("include other\nbuild a: cc b\n")[1],
            "cc -O1 b -o a"
        );
    }

    #[test]
    fn parse_reports_line_of_unknown_rule() {
        let error = parse("\n\nbuild a: cc b\n").unwrap_err();
        assert_eq!(format!("{error:#}"), "line 3: unknown rule `cc`");
    }

    #[test]
    fn parse_rejects_variable_cycle() {
        assert!(parse("rule cc\n  command = $command\nbuild a: cc\n").is_err());
    }

    #[test]
    fn parse_does_not_panic_on_random_tokens() {
        let tokens = [
            "build ", "rule ", "a", " ", "\n", "  ", ":", "|", "$", "{", "}", "=", "phony",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let text: String = (0..12).map(|_| random.choice(tokens).unwrap()).collect();
            for statement in parse(&text).into_iter().flatten() {
                assert!(!statement.outputs.is_empty(), "{text:?}");
            }
        }
    }
}
