//! Cuts a script into its simple commands.

use std::collections::HashSet;

const MAX_DEPTH: usize = 32;
/// At the start of a command, these only lead up to one.
const KEYWORDS: [&str; 14] = [
    "if", "then", "elif", "else", "fi", "while", "until", "do", "done", "!", "{", "}", "time",
    "coproc",
];

#[derive(Default)]
pub struct Reader<'a> {
    text: &'a [u8],
    at: usize,
    depth: usize,
    most_commands: usize,
    /// Those whose text starts on the next line.
    documents: Vec<Document>,
    /// Each with whether all of its words are as written.
    pub commands: Vec<(Vec<String>, bool)>,
    pub functions: HashSet<String>,
    pub has_background: bool,
    pub is_partial: bool,
}

struct Document {
    end_mark: Vec<u8>,
    is_expanded: bool,
}

#[derive(Default)]
struct Word {
    /// Without its quotes. An expansion stays as it was written.
    text: Vec<u8>,
    is_expanded: bool,
    is_quoted: bool,
}

impl Word {
    fn is(&self, keyword: &str) -> bool {
        !self.is_quoted && self.text == keyword.as_bytes()
    }
}

fn is_assignment(written: &[u8]) -> bool {
    let name = written
        .iter()
        .take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_');
    let rest = &written[name.count()..];
    rest.len() < written.len()
        && !written[0].is_ascii_digit()
        && (rest.starts_with(b"=")
            || rest.starts_with(b"+=")
            || (rest.starts_with(b"[") && rest.contains(&b'=')))
}

impl<'a> Reader<'a> {
    pub fn read(script: &'a str, most_commands: usize) -> Self {
        let mut reader = Self {
            text: script.as_bytes(),
            most_commands,
            ..Self::default()
        };
        reader.list(None);
        reader
    }

    fn peek(&self) -> Option<u8> {
        self.text.get(self.at).copied()
    }

    fn rest(&self) -> &'a [u8] {
        self.text.get(self.at..).unwrap_or_default()
    }

    fn take(&mut self, start: &str) -> bool {
        let is_next = self.rest().starts_with(start.as_bytes());
        self.at += if is_next { start.len() } else { 0 };
        is_next
    }

    fn take_until(&mut self, end: u8) -> &'a [u8] {
        let rest = self.rest();
        let length = memchr::memchr(end, rest).unwrap_or(rest.len());
        self.at += length;
        &rest[..length]
    }

    fn skip_blanks(&mut self) {
        while self.take(" ") || self.take("\t") || self.take("\\\n") {}
        if self.peek() == Some(b'#') {
            self.take_until(b'\n');
        }
    }

    fn give_up(&mut self) {
        self.is_partial = true;
        self.at = self.text.len();
    }

    fn nested(&mut self, read: impl FnOnce(&mut Self)) {
        if self.depth >= MAX_DEPTH {
            return self.give_up();
        }
        self.depth += 1;
        read(self);
        self.depth -= 1;
    }

    fn end_command(&mut self, words: &mut Vec<Word>) {
        if words.is_empty() {
            return;
        }
        if self.commands.len() >= self.most_commands {
            return self.give_up();
        }
        let is_exact = !words.iter().any(|word| word.is_expanded);
        let argv = words
            .drain(..)
            .map(|word| String::from_utf8_lossy(&word.text).into());
        self.commands.push((argv.collect(), is_exact));
    }

    /// Reads commands, as far as and including `end`.
    fn list(&mut self, end: Option<u8>) {
        let mut words = Vec::new();
        loop {
            self.skip_blanks();
            let Some(next) = self.peek().filter(|next| Some(*next) != end) else {
                self.at += 1;
                return self.end_command(&mut words);
            };
            let rest = self.rest();
            let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
            match (next, &rest[digits..]) {
                (_, [b'<' | b'>', b'(', ..]) => words.push(self.word(end)),
                (_, [b'<' | b'>', ..]) | (b'&', [_, b'>', ..]) => self.redirection(digits, end),
                (b'(', _) => self.parenthesis(&mut words),
                (b'\n' | b';' | b'&' | b'|' | b')', _) => {
                    self.end_command(&mut words);
                    self.separator();
                }
                _ if words.is_empty() => words.extend(self.first_word(end)),
                _ => words.push(self.word(end)),
            }
        }
    }

    fn separator(&mut self) {
        if self.take("\n") {
            self.skip_documents();
        } else if self.take(";;&") || self.take(";;") || self.take(";&") {
            self.skip_pattern();
        } else if !(self.take("&&") || self.take("|&")) {
            self.has_background |= self.peek() == Some(b'&');
            self.at += 1;
        }
    }

    fn parenthesis(&mut self, words: &mut Vec<Word>) {
        self.at += 1;
        // Arithmetic, or the list in `declare a=(b c)`.
        if self.peek() == Some(b'(') || words.last().is_some_and(|word| word.text.ends_with(b"=")) {
            return self.skip_to_closing(b'(', b')');
        }
        self.skip_blanks();
        match words.pop_if(|_| self.peek() == Some(b')')) {
            Some(name) => {
                self.at += 1;
                self.functions
                    .insert(String::from_utf8_lossy(&name.text).into());
            }
            None => self.nested(|this| this.list(Some(b')'))),
        }
    }

    /// `None` for a word that starts no command.
    fn first_word(&mut self, end: Option<u8>) -> Option<Word> {
        let start = self.at;
        let word = self.word(end);
        if is_assignment(&self.text[start..self.at.min(self.text.len())]) {
            if self.take("(") {
                self.skip_to_closing(b'(', b')');
            }
        } else if word.is("for") || word.is("select") {
            self.skip_words(end, |word| word.is("do"), b"\n;(");
        } else if word.is("case") {
            self.skip_words(end, |word| word.is("in"), b"");
            self.skip_pattern();
        } else if word.is("[[") {
            self.skip_words(end, |word| word.is("]]"), b"");
        } else if word.is("function") {
            self.skip_blanks();
            let name = self.word(end).text;
            self.functions.insert(String::from_utf8_lossy(&name).into());
        } else if !(word.is("esac")
            || word.is("-p")
            || KEYWORDS.iter().any(|keyword| word.is(keyword)))
        {
            return Some(word);
        }
        None
    }

    /// As far as and including the last word, or as far as one of `stops`.
    fn skip_words(&mut self, end: Option<u8>, is_last: impl Fn(&Word) -> bool, stops: &[u8]) {
        loop {
            self.skip_blanks();
            let start = self.at;
            if self.peek().is_none_or(|next| stops.contains(&next)) || is_last(&self.word(end)) {
                return;
            }
            self.at = self.at.max(start + 1);
        }
    }

    /// What stands before a branch of `case`, or else its `esac`.
    fn skip_pattern(&mut self) {
        self.skip_words(None, |word| word.is("esac"), b")");
    }

    fn redirection(&mut self, digits: usize, end: Option<u8>) {
        self.at += digits;
        let is_document = !self.take("<<<") && (self.take("<<-") || self.take("<<"));
        while !is_document && matches!(self.peek(), Some(b'<' | b'>' | b'&' | b'|')) {
            self.at += 1;
        }
        self.skip_blanks();
        let target = self.word(end);
        if is_document {
            self.documents.push(Document {
                end_mark: target.text,
                is_expanded: !target.is_quoted,
            });
        }
    }

    fn skip_documents(&mut self) {
        for Document {
            end_mark,
            is_expanded,
        } in std::mem::take(&mut self.documents)
        {
            while self.peek().is_some() {
                let start = self.at;
                let line = self.take_until(b'\n');
                let is_last = line.trim_ascii_start() == end_mark;
                if is_expanded && !is_last {
                    self.at = start;
                    self.quoted(&mut Word::default(), b'\n');
                } else {
                    self.at += 1;
                }
                if is_last {
                    break;
                }
            }
        }
    }

    fn word(&mut self, end: Option<u8>) -> Word {
        let mut word = Word::default();
        while let Some(byte) = self.peek().filter(|byte| Some(*byte) != end) {
            if self.expansion(&mut word) {
                continue;
            }
            let start = self.at;
            if self.take("<(") || self.take(">(") {
                self.nested(|this| this.list(Some(b')')));
                self.add_expanded(&mut word, start);
                continue;
            }
            if b" \t\n;&|()<>".contains(&byte) {
                break;
            }
            self.at += 1;
            word.is_quoted |= b"'\"\\".contains(&byte);
            match byte {
                b'\'' => {
                    word.text.extend(self.take_until(b'\''));
                    self.at += 1;
                }
                b'"' => self.quoted(&mut word, b'"'),
                b'\\' => {
                    word.text.extend(self.peek().filter(|next| *next != b'\n'));
                    self.at += 1;
                }
                b'$' if self.take("'") => {
                    while let Some(next) = self.peek().filter(|next| *next != b'\'') {
                        let length = if next == b'\\' { 2 } else { 1 };
                        word.is_expanded |= next == b'\\';
                        word.text.extend(self.rest().iter().take(length));
                        self.at += length;
                    }
                    self.at += 1;
                }
                _ => {
                    let is_bracket_alone = word.text.is_empty()
                        && self.peek().is_none_or(|next| b" [".contains(&next));
                    word.is_expanded |=
                        b"*?~".contains(&byte) || (b"[{".contains(&byte) && !is_bracket_alone);
                    word.text.push(byte);
                }
            }
        }
        word
    }

    /// As far as and including `closing`.
    fn quoted(&mut self, word: &mut Word, closing: u8) {
        while let Some(byte) = self.peek().filter(|byte| *byte != closing) {
            if self.expansion(word) {
                continue;
            }
            let escapes = byte == b'\\'
                && self
                    .rest()
                    .get(1)
                    .is_some_and(|next| b"\\\"$`\n".contains(next));
            self.at += usize::from(escapes);
            word.text
                .extend(self.peek().filter(|next| !escapes || *next != b'\n'));
            self.at += 1;
        }
        self.at += 1;
    }

    /// Returns whether one starts here.
    fn expansion(&mut self, word: &mut Word) -> bool {
        let start = self.at;
        match self.rest() {
            [b'`', ..] => {
                self.at += 1;
                self.nested(|this| this.list(Some(b'`')));
            }
            [b'$', opening @ (b'(' | b'{'), rest @ ..] => {
                self.at += 2;
                match (opening, rest.first()) {
                    (b'{', _) => self.skip_to_closing(b'{', b'}'),
                    (_, Some(b'(')) => self.skip_to_closing(b'(', b')'),
                    _ => self.nested(|this| this.list(Some(b')'))),
                }
            }
            [b'$', next, ..] if next.is_ascii_alphanumeric() || b"_@*#?$!-".contains(next) => {
                self.at += 2
            }
            _ => return false,
        }
        self.add_expanded(word, start);
        true
    }

    fn add_expanded(&self, word: &mut Word, start: usize) {
        word.is_expanded = true;
        word.text
            .extend(&self.text[start..self.at.min(self.text.len())]);
    }

    /// One `opening` has been read. Only substitutions start commands in there.
    fn skip_to_closing(&mut self, opening: u8, closing: u8) {
        self.nested(|this| {
            let mut open = 1_usize;
            while let Some(byte) = this.peek().filter(|_| open > 0) {
                if this.expansion(&mut Word::default()) {
                    continue;
                }
                this.at += 1;
                match byte {
                    b'"' => this.quoted(&mut Word::default(), b'"'),
                    b'\\' => this.at += 1,
                    _ => open = open + usize::from(byte == opening) - usize::from(byte == closing),
                }
            }
        });
    }
}
