//! Reads `line`: the part of shell syntax that needs no shell. Anything else refuses the whole line.

mod word;

use brush_parser::ast::{
    self, CommandPrefixOrSuffixItem as Item, IoFileRedirectKind as Kind, IoFileRedirectTarget as Target,
};
use brush_parser::{ParserOptions, Token};

use self::word::Word;
use crate::plan::{Redirect, Stage, Stream, When};
use crate::text::{self, quote};

const MAX_LINE_BYTES: usize = 1 << 20;
const MAX_TOKENS: usize = 4096;
/// The tokenizer recurses at each `$(`, `${` and `$[`, and only it can tell which of them are quoted.
const MAX_OPENERS: usize = 200;
const MAX_GLOBS: usize = 64;
const KEYWORDS: [&str; 12] =
    ["if", "for", "while", "until", "case", "select", "function", "coproc", "time", "{", "[[", "!"];
const BUILT_INS: [&str; 9] = ["export", "unset", "set", "source", ".", "alias", "eval", "exec", "exit"];

pub type Pipeline = (When, Vec<Command>);

#[derive(Debug, Default)]
pub struct Command {
    pub stage: Stage,
    /// For each word of the argv, its glob if it is one.
    pub patterns: Vec<Option<String>>,
}

fn options() -> ParserOptions {
    ParserOptions { enable_extended_globbing: false, tilde_expansion_after_colon: false, ..ParserOptions::default() }
}

pub fn parse(line: &str) -> Result<Vec<Pipeline>, String> {
    let openers = line.as_bytes().windows(2).filter(|pair| matches!(pair, [b'$', b'(' | b'{' | b'['])).count();
    if line.len() > MAX_LINE_BYTES || openers > MAX_OPENERS {
        return Err("`line` is too long or too deeply nested. Pass long text as `stdin`, as in `cat > FILE`.".into());
    }
    let syntax = |error: &dyn std::fmt::Display| {
        format!("`line` is not valid shell syntax: {}. Check its quotes, or use `command`.", quote(error.to_string()))
    };
    let text = format!("{}\n", line.trim_end_matches(['\r', '\n']));
    // Past such a backslash there is no line end, and the tokenizer can search for one for ever.
    if text.bytes().rev().skip(1).take_while(|byte| *byte == b'\\').count() % 2 == 1 {
        return Err("`line` ends in a backslash. Remove it, or double it.".into());
    }
    // It panics at some expansions on the line that opens a here-document.
    let tokenized =
        std::panic::catch_unwind(|| brush_parser::uncached_tokenize_str(&text, &options().tokenizer_options()));
    let mut tokens = tokenized.map_err(|_| word::no_expansion("$"))?.map_err(|error| syntax(&error))?;
    check_flat(&tokens)?;
    quote_subscripts(&mut tokens);
    let program = brush_parser::parse_tokens(&tokens, &options()).map_err(|error| syntax(&error))?;

    let mut pipelines = Vec::new();
    for ast::CompoundListItem(list, separator) in program.complete_commands.iter().flat_map(|list| &list.0) {
        if matches!(separator, ast::SeparatorOperator::Async) {
            return Err(r#"`&` is not supported. Leave it out, and set "background": true."#.into());
        }
        pipelines.push((When::Always, pipeline(&list.first)?));
        for next in &list.additional {
            pipelines.push(match next {
                ast::AndOr::And(next) => (When::AfterSuccess, pipeline(next)?),
                ast::AndOr::Or(next) => (When::AfterFailure, pipeline(next)?),
            });
        }
    }
    let globs = pipelines.iter().flat_map(|(_, commands)| commands).flat_map(|command| &command.patterns).flatten();
    match globs.count() {
        _ if pipelines.is_empty() => Err("`line` holds no command.".into()),
        count if count > MAX_GLOBS => Err(format!("`line` holds over {MAX_GLOBS} globs. Split it into several calls.")),
        _ => Ok(pipelines),
    }
}

fn no_compound(what: &str) -> String {
    format!("{what} is not supported, since no shell runs. Use `&&`, `||` and `;`, or make a call for each command.")
}

/// Refuses whatever can nest before the parser sees it, since the parser's time grows steeply with depth.
fn check_flat(tokens: &[Token]) -> Result<(), String> {
    if tokens.len() > MAX_TOKENS {
        return Err(format!("`line` holds over {MAX_TOKENS} words. Use `command`, or split it into several calls."));
    }
    // The parser panics at a descriptor number that overflows.
    if let Some([number, _]) = tokens.array_windows().find(|[number, next]| {
        let is_attached = number.location().end.index == next.location().start.index;
        let is_redirection = matches!(next, Token::Operator(operator, _) if operator.starts_with(['<', '>']));
        let digits = number.to_str();
        is_attached
            && is_redirection
            && digits.bytes().all(|byte| byte.is_ascii_digit())
            && digits.parse::<u8>().is_err()
    }) {
        return Err(format!("{} is no descriptor. Put a space before the redirection.", quote(number.to_str())));
    }
    let mut starts_command = true;
    for token in tokens {
        match token {
            Token::Operator(operator, _) if operator.contains(['(', ')']) => {
                return Err(
                    "Subshells and `( )` are not supported. Quote the parentheses if they are text, or leave them out."
                        .into(),
                );
            }
            Token::Word(word, _) if starts_command && KEYWORDS.contains(&word.as_str()) => {
                return Err(no_compound(&text::quote(word)));
            }
            _ => starts_command = matches!(token, Token::Operator(operator, _) if !operator.contains(['<', '>'])),
        }
    }
    Ok(())
}

/// The parser tries `name[` as an array element, and recurses into its brackets. An empty quote in front
/// stops that, and changes no word.
fn quote_subscripts(tokens: &mut [Token]) {
    // A here-document is three words: its delimiter, its text and its delimiter again.
    let mut document_words = 0_u8;
    for token in tokens {
        match token {
            Token::Operator(operator, _) => document_words = if operator == "<<" || operator == "<<-" { 3 } else { 0 },
            Token::Word(..) if document_words > 0 => document_words -= 1,
            Token::Word(word, _) => {
                if word.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_').starts_with('[')
                    && word != "["
                {
                    word.insert_str(0, "''");
                }
            }
        }
    }
}

fn pipeline(pipeline: &ast::Pipeline) -> Result<Vec<Command>, String> {
    let lower = |each: &ast::Command| match each {
        ast::Command::Simple(simple) if !pipeline.bang && pipeline.timed.is_none() => command(simple),
        _ => Err(no_compound("A compound command")),
    };
    pipeline.seq.iter().map(lower).collect()
}

fn command(simple: &ast::SimpleCommand) -> Result<Command, String> {
    let mut command = Command::default();
    let name = simple.word_or_name.clone().map(Item::Word);
    let (before, after) =
        (simple.prefix.iter().flat_map(|items| &items.0), simple.suffix.iter().flat_map(|items| &items.0));
    for item in before.chain(&name).chain(after) {
        match item {
            Item::AssignmentWord(_, written) if command.stage.argv.is_empty() => {
                let (name, value) = written.value.split_once('=').unwrap_or_default();
                command.stage.env.push((name.into(), Word::read(value)?.text()));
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
            Item::ProcessSubstitution(..) => return Err(no_compound("Process substitution")),
        }
    }
    match (command.stage.argv.first(), command.patterns.first()) {
        (None, _) => Err(
            "Variables do not last, and a redirection needs a command. Write `NAME=value COMMAND`, or `touch FILE`."
                .into(),
        ),
        (Some(name), _)
            if ["source", "."].contains(&name.as_str())
                && command.stage.argv.last().is_some_and(|file| file.ends_with("/activate")) =>
        {
            Err("No shell runs, so nothing can be activated. Leave that out: the python preset uses `.venv` by itself."
                .into())
        }
        (Some(name), _) if BUILT_INS.contains(&name.as_str()) => Err(format!(
            "{} needs a shell, and none runs. Call programs directly, with `NAME=value COMMAND` for a variable.",
            quote(name)
        )),
        (Some(name), Some(Some(_))) => Err(format!("{} is a glob. Name the program exactly.", quote(name))),
        _ => Ok(command),
    }
}

fn file_name(written: &ast::Word) -> Result<String, String> {
    let word = Word::read(&written.value)?;
    word.refuse_braces()?;
    word.pattern()?
        .map_or(Ok(word.text()), |_| Err(format!("{} is a glob. Redirect to one exact file.", quote(&written.value))))
}

fn redirect(written: &ast::IoRedirect) -> Result<Vec<Redirect>, String> {
    let unsupported = || {
        format!(
            "The redirection {} is not supported. Use <, >, >>, 2>, 2>>, 2>&1, >&2 or a here-document.",
            quote(written.to_string())
        )
    };
    let stream = |number: &Option<ast::IoFd>| match number {
        None | Some(1) => Ok(Stream::Stdout),
        Some(2) => Ok(Stream::Stderr),
        _ => Err(unsupported()),
    };
    let output = |stream, path, append| file_name(path).map(|path| Redirect::Output { stream, path, append });
    Ok(match written {
        ast::IoRedirect::File(None | Some(0), Kind::Read, Target::Filename(path)) => {
            vec![Redirect::Input(file_name(path)?)]
        }
        ast::IoRedirect::File(number, kind @ (Kind::Write | Kind::Clobber | Kind::Append), Target::Filename(path)) => {
            vec![output(stream(number)?, path, matches!(kind, Kind::Append))?]
        }
        ast::IoRedirect::File(number, Kind::DuplicateOutput, target) => {
            match (stream(number)?, target.to_string().as_str()) {
                (from @ Stream::Stdout, "2") | (from @ Stream::Stderr, "1") => vec![Redirect::Join(from)],
                (_, "1" | "2") => Vec::new(),
                _ => return Err(unsupported()),
            }
        }
        ast::IoRedirect::OutputAndError(path, append) => {
            vec![output(Stream::Stdout, path, *append)?, Redirect::Join(Stream::Stderr)]
        }
        ast::IoRedirect::HereString(None | Some(0), text) => {
            vec![Redirect::Text(Word::read(&text.value)?.text() + "\n")]
        }
        ast::IoRedirect::HereDocument(None | Some(0), document) => {
            let text = &document.doc.value;
            let has_escape = ["\\\\", "\\$", "\\`", "\\\n"].iter().any(|escape| text.contains(escape));
            if document.requires_expansion
                && (has_escape || text.as_bytes().windows(2).any(|pair| word::opens_expansion(pair[0], pair[1])))
            {
                return Err(
                    "A shell would expand this here-document. Quote its delimiter, as in <<'EOF', to pass it as it is."
                        .into(),
                );
            }
            vec![Redirect::Text(text.clone())]
        }
        _ => return Err(unsupported()),
    })
}
