//! Cuts a line into tokens, and keeps from the parser whatever would make it hang or panic.

use brush_parser::Token;

use super::{LineError, MAX_WORDS};
use crate::model::text::quote;

pub const MAX_LINE_BYTES: usize = 1 << 20;
/// The tokenizer recurses at each `$(`, `${` and `$[`, and only it can tell which are quoted.
const MAX_OPENERS: usize = 200;
const KEYWORDS: [&str; 12] = [
    "if", "for", "while", "until", "case", "select", "function", "coproc", "time", "{", "[[", "!",
];

pub fn tokenize(line: &str) -> Result<Vec<Token>, LineError> {
    let openers = line
        .as_bytes()
        .windows(2)
        .filter(|pair| matches!(pair, [b'$', b'(' | b'{' | b'[']));
    if line.len() > MAX_LINE_BYTES || openers.count() > MAX_OPENERS {
        return Err(LineError::TooLong);
    }
    let line = line.trim_end_matches(['\r', '\n']);
    // Past such a backslash there is no line end, and the tokenizer can search for one for ever.
    if line.bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1 {
        return Err(LineError::TrailingBackslash);
    }
    let text = format!("{line}\n");
    let tokenize =
        || brush_parser::uncached_tokenize_str(&text, &super::options().tokenizer_options());
    // It panics at some expansions on the line that opens a here-document.
    let tokenized = std::panic::catch_unwind(tokenize).map_err(|_| LineError::expansion("$"))?;
    let mut tokens = tokenized.map_err(|error| LineError::Syntax(error.to_string()))?;
    check_count(&tokens)?;
    check_descriptors(&tokens)?;
    check_flat(&tokens)?;
    quote_subscripts(&mut tokens);
    Ok(tokens)
}

/// Operators and line ends have a bound of the same size to themselves.
fn check_count(tokens: &[Token]) -> Result<(), LineError> {
    let words = tokens
        .iter()
        .filter(|token| matches!(token, Token::Word(..)))
        .count();
    if words > MAX_WORDS {
        return Err(LineError::TooManyWords);
    }
    if tokens.len() - words > MAX_WORDS {
        Err(LineError::TooLong)
    } else {
        Ok(())
    }
}

/// The parser panics at a descriptor number that overflows.
fn check_descriptors(tokens: &[Token]) -> Result<(), LineError> {
    for [number, next] in tokens.array_windows() {
        let is_attached = number.location().end.index == next.location().start.index;
        let is_redirection =
            matches!(next, Token::Operator(operator, _) if operator.starts_with(['<', '>']));
        let digits = number.to_str();
        let overflows =
            digits.bytes().all(|byte| byte.is_ascii_digit()) && digits.parse::<u8>().is_err();
        if is_attached && is_redirection && overflows {
            return Err(LineError::BadDescriptor(digits.into()));
        }
    }
    Ok(())
}

/// Refuses whatever can nest, since the parser's time grows steeply with depth.
fn check_flat(tokens: &[Token]) -> Result<(), LineError> {
    let mut starts_command = true;
    for token in tokens {
        match token {
            Token::Operator(operator, _) if operator.contains(['(', ')']) => {
                return Err(LineError::Subshell);
            }
            Token::Operator(operator, _) => starts_command = !operator.contains(['<', '>']),
            Token::Word(word, _) if starts_command && KEYWORDS.contains(&word.as_str()) => {
                return Err(LineError::Compound(quote(word)));
            }
            Token::Word(..) => starts_command = false,
        }
    }
    Ok(())
}

/// The parser tries `name[` as an array element, and recurses into its brackets. An empty quote in
/// front stops that, and changes no word.
fn quote_subscripts(tokens: &mut [Token]) {
    // A here-document is three words: its delimiter, its text and its delimiter again.
    let mut document_words = 0_u8;
    for token in tokens {
        match token {
            Token::Operator(operator, _) => {
                document_words = if operator == "<<" || operator == "<<-" {
                    3
                } else {
                    0
                }
            }
            Token::Word(..) if document_words > 0 => document_words -= 1,
            Token::Word(word, _) => {
                let after_name =
                    word.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
                if after_name.starts_with('[') && word != "[" {
                    word.insert_str(0, "''");
                }
            }
        }
    }
}
