//! Finds the commands that a bash script can be seen to start, without running it.
//!
//! It is no parser: it never fails, and takes time in proportion to the text. What it misses is
//! judged as it starts.

pub mod launchers;
mod reader;

use std::path::{Path, PathBuf};

use self::launchers::Started;
use self::reader::Reader;
use super::paths::{MAX_PATH_BYTES, normalize};

const MAX_COMMANDS: usize = 1024;
/// Of launchers, each of which may hold the whole text again.
const MAX_NESTING: usize = 8;
/// Bash runs these itself.
const BUILT_INS: &str = ": . [ alias bg bind break builtin caller cd command compgen complete continue declare dirs \
    disown echo enable eval exec exit export false fc fg getopts hash help history jobs kill let local logout mapfile \
    popd printf pushd pwd read readarray readonly return set shift shopt source suspend test times trap true type \
    typeset ulimit umask unalias unset wait";

#[derive(Debug, Default)]
pub struct Reading {
    pub commands: Vec<SeenCommand>,
    /// Something is started with `&`.
    pub has_background: bool,
    /// It was too long or too deeply nested to read to its end.
    pub is_partial: bool,
}

#[derive(Debug)]
pub struct SeenCommand {
    pub argv: Vec<String>,
    /// Where it runs, if every `cd` before it has run.
    pub directory: PathBuf,
    /// Otherwise some word, or the folder, is known only once the script runs.
    pub is_exact: bool,
    pub is_built_in: bool,
}

pub fn is_built_in(name: &str) -> bool {
    BUILT_INS
        .split_ascii_whitespace()
        .any(|listed| listed == name)
}

impl Reading {
    pub fn of_script(script: &str, directory: &Path) -> Self {
        let mut reading = Self::default();
        reading.add_script(script, directory, 0);
        reading
    }

    /// What a launcher starts. For any other program, nothing.
    pub fn of_launcher(argv: &[String], directory: &Path) -> Self {
        let mut reading = Self::default();
        reading.add_started(argv, directory, true, 0);
        reading
    }

    fn add_script(&mut self, script: &str, start: &Path, nesting: usize) {
        let read = Reader::read(script, MAX_COMMANDS);
        self.has_background |= read.has_background;
        self.is_partial |= read.is_partial;
        let mut directory = start.to_owned();
        for (argv, is_exact) in read.commands {
            if read.functions.contains(&argv[0]) {
                continue;
            }
            let is_exact_here = is_exact && (directory == start || !argv[0].contains('/'));
            let next = match &argv[..] {
                [cd, target] if cd == "cd" && is_exact => Some(normalize(&directory.join(target))),
                _ => None,
            };
            let is_built_in = is_built_in(&argv[0]);
            self.add(
                SeenCommand {
                    argv,
                    directory: directory.clone(),
                    is_exact: is_exact_here,
                    is_built_in,
                },
                nesting,
            );
            directory = next
                .filter(|next| next.as_os_str().len() <= MAX_PATH_BYTES)
                .unwrap_or(directory);
        }
    }

    fn add(&mut self, command: SeenCommand, nesting: usize) {
        if self.commands.len() >= MAX_COMMANDS || nesting > MAX_NESTING {
            self.is_partial = true;
            return;
        }
        let (argv, directory, is_exact) = (
            command.argv.clone(),
            command.directory.clone(),
            command.is_exact,
        );
        self.commands.push(command);
        self.add_started(&argv, &directory, is_exact, nesting + 1);
    }

    fn add_started(&mut self, argv: &[String], directory: &Path, is_exact: bool, nesting: usize) {
        match launchers::started_by(argv) {
            None | Some(Started::FromInput) => {}
            Some(Started::Script(script)) => self.add_script(&script, directory, nesting),
            Some(Started::Commands { all, adds_words }) => {
                for inner in all {
                    let is_built_in =
                        launchers::is_part_of_bash(&argv[0]) && is_built_in(&inner[0]);
                    let is_exact = is_exact && !adds_words;
                    self.add(
                        SeenCommand {
                            argv: inner.into(),
                            directory: directory.into(),
                            is_exact,
                            is_built_in,
                        },
                        nesting,
                    );
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seen(script: &str) -> String {
        let commands = Reading::of_script(script, "/".as_ref())
            .commands
            .into_iter();
        let show =
            |command: SeenCommand| command.argv.join(",") + if command.is_exact { "" } else { "?" };
        commands.map(show).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn commands_are_found_wherever_bash_would_run_one() {
        for (script, expected) in [
            (
                "a 'b c'\\ d \"e\"; A=1 f 2>&1 >out | g && h # i",
                "a,b c d,e f g h",
            ),
            (
                "if ! a; then b; else { c; }; fi; while d; do e & done",
                "a b c d e",
            ),
            ("for x in $(a) b; do c \"$x\"; done", "a c,$x?"),
            (
                "x=$(a \"`b`\") y=(c d); diff <(e) f",
                "b a,`b`? e diff,<(e),f?",
            ),
            ("case $1 in a|b) c;; (d) e;& *) f; esac; g", "c e f g"),
            ("f() { a; }; function g { b; }; f; g", "a b"),
            (
                "[[ a < b && c ]] || (( d > 1 )) || echo $((e + 1))",
                "echo,$((e + 1))?",
            ),
            ("a <<'E' | b\nc\nE\nd <<-F\n\t$(e)\n\tF\ng", "a b d e g"),
            ("time -p a ${b:-$(c)} $'d\\'e'", "c a,${b:-$(c)},d\\'e?"),
        ] {
            assert_eq!(seen(script), expected, "{script}");
        }
    }

    #[test]
    fn launchers_are_looked_into() {
        for (script, expected) in [
            (
                "timeout -s KILL 5 env -u A B=1 a -x",
                "timeout,-s,KILL,5,env,-u,A,B=1,a,-x env,-u,A,B=1,a,-x a,-x",
            ),
            (
                "bash -o pipefail -lc 'a; b' c",
                "bash,-o,pipefail,-lc,a; b,c a b",
            ),
            ("sh script; command -v a", "sh,script command,-v,a"),
            ("xargs -n 1 a; eval b c", "xargs,-n,1,a a? eval,b,c b,c"),
            (
                "find -exec a '{}' + -ok b ';'",
                "find,-exec,a,{},+,-ok,b,; a,{}? b?",
            ),
        ] {
            assert_eq!(seen(script), expected, "{script}");
        }
    }

    #[test]
    fn any_text_is_read_to_an_end() {
        for piece in [
            "$(",
            "(",
            "\"$(",
            "${",
            "`",
            "eval ",
            "a;",
            "<<a\n",
            "case a in ",
            "\\",
            "env ",
        ] {
            let script = piece.repeat(50_000);
            assert!(Reading::of_script(&script, "/".as_ref()).commands.len() <= MAX_COMMANDS);
        }
    }
}
