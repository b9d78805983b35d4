//! Reads `line`: the part of shell syntax that needs no shell. Anything else refuses the whole
//! line.

mod error;
mod tokens;
mod word;

use brush_parser::ParserOptions;
use brush_parser::ast::{
    self, CommandPrefixOrSuffixItem as Item, IoFileRedirectKind as Kind,
    IoFileRedirectTarget as Target,
};

pub use self::error::LineError;
pub use self::tokens::MAX_LINE_BYTES;
use self::word::Word;
use crate::model::plan::{Redirect, Stage, Stream, When};

const MAX_WORDS: usize = 4096;
const MAX_GLOBS: usize = 64;
const BUILT_INS: [&str; 9] = [
    "export", "unset", "set", "source", ".", "alias", "eval", "exec", "exit",
];

pub type Pipeline = (When, Vec<SimpleCommand>);

#[derive(Debug, Default)]
pub struct SimpleCommand {
    pub stage: Stage,
    /// For each word of the argv, its glob if it is one.
    pub patterns: Vec<Option<String>>,
}

fn options() -> ParserOptions {
    ParserOptions {
        enable_extended_globbing: false,
        tilde_expansion_after_colon: false,
        ..ParserOptions::default()
    }
}

pub fn parse(line: &str) -> Result<Vec<Pipeline>, LineError> {
    let tokens = tokens::tokenize(line)?;
    let program = brush_parser::parse_tokens(&tokens, &options())
        .map_err(|error| LineError::Syntax(error.to_string()))?;

    let mut pipelines = Vec::new();
    for ast::CompoundListItem(list, separator) in
        program.complete_commands.iter().flat_map(|list| &list.0)
    {
        if matches!(separator, ast::SeparatorOperator::Async) {
            return Err(LineError::Background);
        }
        pipelines.push((When::Always, pipeline(&list.first)?));
        for next in &list.additional {
            pipelines.push(match next {
                ast::AndOr::And(next) => (When::AfterSuccess, pipeline(next)?),
                ast::AndOr::Or(next) => (When::AfterFailure, pipeline(next)?),
            });
        }
    }
    let globs = pipelines
        .iter()
        .flat_map(|(_, commands)| commands)
        .flat_map(|command| &command.patterns)
        .flatten();
    match globs.count() {
        _ if pipelines.is_empty() => Err(LineError::Empty),
        count if count > MAX_GLOBS => Err(LineError::TooManyGlobs),
        _ => Ok(pipelines),
    }
}

fn pipeline(pipeline: &ast::Pipeline) -> Result<Vec<SimpleCommand>, LineError> {
    let lower = |each: &ast::Command| match each {
        ast::Command::Simple(simple) if !pipeline.bang && pipeline.timed.is_none() => {
            command(simple)
        }
        _ => Err(LineError::Compound("A compound command".into())),
    };
    pipeline.seq.iter().map(lower).collect()
}

fn command(simple: &ast::SimpleCommand) -> Result<SimpleCommand, LineError> {
    let mut command = SimpleCommand::default();
    let name = simple.word_or_name.clone().map(Item::Word);
    let before = simple.prefix.iter().flat_map(|items| &items.0);
    let after = simple.suffix.iter().flat_map(|items| &items.0);
    for item in before.chain(&name).chain(after) {
        match item {
            Item::AssignmentWord(_, written) if command.stage.argv.is_empty() => {
                let (name, value) = written.value.split_once('=').unwrap_or_default();
                command
                    .stage
                    .env
                    .push((name.into(), Word::read(value)?.text()));
            }
            Item::Word(written) | Item::AssignmentWord(_, written) => {
                let word = match (item, written.value.split_once("=~")) {
                    // As in `of=~/x`, where bash expands the tilde.
                    (Item::AssignmentWord(..), Some((name, rest))) if !name.contains('=') => {
                        Word::read(&format!("~{rest}"))?.after(name)
                    }
                    _ => Word::read(&written.value)?,
                };
                word.refuse_braces()?;
                command.patterns.push(word.pattern()?);
                command.stage.argv.push(word.text());
            }
            Item::IoRedirect(written) => command.stage.redirects.extend(redirect(written)?),
            Item::ProcessSubstitution(..) => {
                return Err(LineError::Compound("Process substitution".into()));
            }
        }
    }
    check_program(&command)?;
    Ok(command)
}

fn check_program(command: &SimpleCommand) -> Result<(), LineError> {
    let argv = &command.stage.argv;
    let name = argv.first().ok_or(LineError::NoProgram)?;
    if ["source", "."].contains(&name.as_str())
        && argv.last().is_some_and(|file| file.ends_with("/activate"))
    {
        Err(LineError::Activate)
    } else if BUILT_INS.contains(&name.as_str()) {
        Err(LineError::BuiltIn(name.clone()))
    } else if command.patterns[0].is_some() {
        Err(LineError::GlobAsProgram(name.clone()))
    } else {
        Ok(())
    }
}

fn file_name(written: &ast::Word) -> Result<String, LineError> {
    let word = Word::read(&written.value)?;
    word.refuse_braces()?;
    match word.pattern()? {
        Some(_) => Err(LineError::GlobAsTarget(written.value.clone())),
        None => Ok(word.text()),
    }
}

fn redirect(written: &ast::IoRedirect) -> Result<Vec<Redirect>, LineError> {
    let unsupported = || LineError::Redirection(written.to_string());
    let stream = |number: &Option<ast::IoFd>| match number {
        None | Some(1) => Ok(Stream::Stdout),
        Some(2) => Ok(Stream::Stderr),
        _ => Err(unsupported()),
    };
    let output = |stream, path, append| {
        file_name(path).map(|path| Redirect::Output {
            stream,
            path,
            append,
        })
    };
    Ok(match written {
        ast::IoRedirect::File(None | Some(0), Kind::Read, Target::Filename(path)) => {
            vec![Redirect::Input(file_name(path)?)]
        }
        ast::IoRedirect::File(
            number,
            kind @ (Kind::Write | Kind::Clobber | Kind::Append),
            Target::Filename(path),
        ) => match (stream(number)?, path.value.as_str()) {
            (from @ Stream::Stdout, "/dev/stderr") | (from @ Stream::Stderr, "/dev/stdout") => {
                vec![Redirect::Join(from)]
            }
            (_, "/dev/stdout" | "/dev/stderr") => Vec::new(),
            (from, _) => vec![output(from, path, matches!(kind, Kind::Append))?],
        },
        ast::IoRedirect::File(number, Kind::DuplicateOutput, target) => {
            match (stream(number)?, target.to_string().as_str()) {
                (from @ Stream::Stdout, "2") | (from @ Stream::Stderr, "1") => {
                    vec![Redirect::Join(from)]
                }
                (_, "1" | "2") => Vec::new(),
                _ => return Err(unsupported()),
            }
        }
        ast::IoRedirect::OutputAndError(path, append) => {
            vec![
                output(Stream::Stdout, path, *append)?,
                Redirect::Join(Stream::Stderr),
            ]
        }
        ast::IoRedirect::HereString(None | Some(0), text) => {
            vec![Redirect::Text(Word::read(&text.value)?.text() + "\n")]
        }
        ast::IoRedirect::HereDocument(None | Some(0), document) => {
            let text = &document.doc.value;
            if document.requires_expansion && would_be_expanded(text) {
                return Err(LineError::ExpandingDocument);
            }
            vec![Redirect::Text(text.clone())]
        }
        _ => return Err(unsupported()),
    })
}

fn would_be_expanded(document: &str) -> bool {
    let has_escape = ["\\\\", "\\$", "\\`", "\\\n"]
        .iter()
        .any(|escape| document.contains(escape));
    has_escape
        || document
            .as_bytes()
            .windows(2)
            .any(|pair| word::opens_expansion(pair[0], pair[1]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn only_command(line: &str) -> SimpleCommand {
        parse(line).unwrap().remove(0).1.remove(0)
    }

    #[test]
    fn quotes_are_taken_off_and_keep_wildcards_as_text() {
        let command = only_command(r#"A=1 grep 'a b'"c" \* *.rs"#);
        assert_eq!(command.stage.env, [("A".to_owned(), "1".to_owned())]);
        assert_eq!(command.stage.argv, ["grep", "a bc", "*", "*.rs"]);
        assert_eq!(command.patterns, [None, None, None, Some("*.rs".into())]);
    }

    #[test]
    fn whatever_needs_a_shell_refuses_the_line() {
        assert!(matches!(
            parse("echo \"$HOME\""),
            Err(LineError::Expansion(_))
        ));
        assert!(matches!(parse("echo {a,b}"), Err(LineError::Braces(_))));
        assert!(matches!(parse("(ls)"), Err(LineError::Subshell)));
        assert!(matches!(
            parse("cat <<E\n$x\nE"),
            Err(LineError::ExpandingDocument)
        ));
        assert_eq!(
            only_command("echo '$HOME' HEAD@{1}").stage.argv,
            ["echo", "$HOME", "HEAD@{1}"]
        );
    }

    #[test]
    fn the_bound_on_words_counts_words_alone() {
        assert!(parse(&"a ".repeat(MAX_WORDS)).is_ok());
        assert!(matches!(
            parse(&"a ".repeat(MAX_WORDS + 1)),
            Err(LineError::TooManyWords)
        ));
    }
}
