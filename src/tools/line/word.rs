//! One word of a line: its quotes, its tilde and its wildcards.

use brush_parser::word::{TildeExpr, WordPiece, WordPieceWithSource};

use super::LineError;

const MAX_GLOB_CHARACTERS: usize = 1024;

/// Each character, and whether it was quoted.
#[derive(Debug, Default)]
pub struct Word(Vec<(char, bool)>);

pub fn opens_expansion(byte: u8, next: u8) -> bool {
    byte == b'`'
        || (byte == b'$' && (next.is_ascii_alphanumeric() || b"_({[@*#?$!-".contains(&next)))
}

/// Expansions nest, and the word parser's time grows steeply with depth, so they are found before
/// it runs.
fn has_expansion(written: &str) -> bool {
    let bytes = written.as_bytes();
    // `$` stands for `$'`.
    let mut open_quote = None;
    let mut at = 0;
    while let Some(&byte) = bytes.get(at) {
        let next = bytes.get(at + 1).copied().unwrap_or(b' ');
        match (open_quote, byte) {
            (Some(b'\'' | b'$'), b'\'') | (Some(b'"'), b'"') => open_quote = None,
            (Some(b'\''), _) => {}
            (_, b'\\') => at += 1,
            (None, b'$') if next == b'\'' => {
                open_quote = Some(b'$');
                at += 1;
            }
            (None, b'\'' | b'"') => open_quote = Some(byte),
            (None | Some(b'"'), _) if opens_expansion(byte, next) => return true,
            _ => {}
        }
        at += 1;
    }
    false
}

impl Word {
    pub fn read(written: &str) -> Result<Self, LineError> {
        let mut word = Self::default();
        if !written.contains(['\'', '"', '\\', '$', '`', '~']) {
            word.push(written, false);
            return Ok(word);
        }
        // `~N` names an entry of the folder stack, and the parser panics if N overflows.
        let names_stack = written
            .strip_prefix('~')
            .is_some_and(|rest| rest.starts_with(|c| matches!(c, '+' | '-' | '0'..='9')));
        let needs_shell = || LineError::expansion(written);
        if names_stack || has_expansion(written) {
            return Err(needs_shell());
        }
        let pieces =
            brush_parser::word::parse(written, &super::options()).map_err(|_| needs_shell())?;
        word.add(&pieces, false).ok_or_else(needs_shell)?;
        Ok(word)
    }

    fn push(&mut self, text: &str, is_quoted: bool) {
        self.0
            .extend(text.chars().map(|character| (character, is_quoted)));
    }

    fn add(&mut self, pieces: &[WordPieceWithSource], is_quoted: bool) -> Option<()> {
        for piece in pieces {
            match &piece.piece {
                WordPiece::Text(text) => self.push(text, is_quoted),
                WordPiece::SingleQuotedText(text) => self.push(text, true),
                WordPiece::AnsiCQuotedText(text) => self.push(&unescape(text)?, true),
                WordPiece::DoubleQuotedSequence(inner) => self.add(inner, true)?,
                WordPiece::EscapeSequence(escape) if escape == "\\\n" => {}
                WordPiece::EscapeSequence(escape) => self.push(escape.strip_prefix('\\')?, true),
                WordPiece::TildeExpansion(TildeExpr::Home) => {
                    self.push(crate::sys::user::home()?.to_str()?, true)
                }
                _ => return None,
            }
        }
        Some(())
    }

    /// With `name=` in front.
    pub fn after(self, name: &str) -> Self {
        Self(
            name.chars()
                .chain(['='])
                .map(|character| (character, true))
                .chain(self.0)
                .collect(),
        )
    }

    pub fn text(&self) -> String {
        self.0.iter().map(|(character, _)| character).collect()
    }

    fn find(&self, from: usize, wanted: char) -> Option<usize> {
        Some(
            from + self
                .0
                .get(from..)?
                .iter()
                .position(|each| *each == (wanted, false))?,
        )
    }

    /// `{}` and `HEAD@{1}` are text to a shell too, but `{a,b}` and `{1..3}` are not.
    pub fn refuse_braces(&self) -> Result<(), LineError> {
        let close = self.0.iter().rposition(|each| *each == ('}', false));
        let inside = self
            .find(0, '{')
            .zip(close)
            .and_then(|(open, close)| self.0.get(open..close))
            .unwrap_or_default();
        let is_range =
            |part: &[(char, bool)]| part.windows(2).any(|pair| pair == [('.', false); 2]);
        // `a@{1}..b@{2}` has dots, but not inside either pair of braces.
        let mut enclosed = inside
            .split(|each| *each == ('{', false))
            .filter_map(|part| part.split(|each| *each == ('}', false)).next());
        match enclosed.any(is_range) || inside.contains(&(',', false)) {
            true => Err(LineError::Braces(self.text())),
            false => Ok(()),
        }
    }

    /// The word in the syntax of the glob crate, if it has a wildcard.
    pub fn pattern(&self) -> Result<Option<String>, LineError> {
        if !self
            .0
            .iter()
            .any(|each| matches!(each, ('*' | '?' | '[', false)))
        {
            return Ok(None);
        }
        if self.0.len() > MAX_GLOB_CHARACTERS {
            return Err(LineError::GlobTooLong(self.text()));
        }
        let mut pattern = String::new();
        let mut is_glob = false;
        let mut at = 0;
        while let Some(&(character, is_quoted)) = self.0.get(at) {
            let class = if (character, is_quoted) == ('[', false) {
                self.class_at(at)?
            } else {
                None
            };
            is_glob |= class.is_some() || (!is_quoted && matches!(character, '*' | '?'));
            match (class, character, is_quoted) {
                (Some((class, end)), ..) => {
                    pattern += &class;
                    at = end;
                }
                // As in bash by default, `**` is no more than `*`.
                (_, '*', false) if at > 0 && self.0[at - 1] == ('*', false) => {}
                (_, '*' | '?', false) => pattern.push(character),
                _ => pattern += &glob::Pattern::escape(character.encode_utf8(&mut [0; 4])),
            }
            at += 1;
        }
        Ok(is_glob.then_some(pattern))
    }

    /// The class that opens at `open`, and where it closes. `None` if the bracket is just a
    /// bracket.
    fn class_at(&self, open: usize) -> Result<Option<(String, usize)>, LineError> {
        let is_negated = matches!(self.0.get(open + 1), Some(('!' | '^', false)));
        let first = open + 1 + usize::from(is_negated);
        let Some(close) = self.find(first + 1, ']') else {
            return Ok(None);
        };
        let members = &self.0[first..close];
        if members
            .iter()
            .any(|(character, is_quoted)| *is_quoted || matches!(character, '[' | '/'))
        {
            return Err(LineError::GlobClass(self.text()));
        }
        let members: String = members.iter().map(|(character, _)| character).collect();
        Ok(Some((
            format!("[{}{members}]", if is_negated { "!" } else { "" }),
            close,
        )))
    }
}

/// The common escapes of `$'...'`.
fn unescape(text: &str) -> Option<String> {
    let mut characters = text.chars();
    let mut plain = String::new();
    while let Some(character) = characters.next() {
        plain.push(
            match (
                character,
                (character == '\\').then(|| characters.next()).flatten(),
            ) {
                (_, Some('n')) => '\n',
                (_, Some('t')) => '\t',
                (_, Some('r')) => '\r',
                (_, Some(same @ ('\\' | '\'' | '"'))) => same,
                ('\\', _) => return None,
                (ordinary, _) => ordinary,
            },
        );
    }
    Some(plain)
}
