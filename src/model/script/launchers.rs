//! The programs that start another for whoever called them, and which one that is.

use crate::model::paths::program_name;

const SHELLS: [&str; 6] = ["sh", "bash", "dash", "zsh", "ksh", "ash"];
const SHELL_OPTIONS_WITH_VALUES: [&str; 6] = ["-o", "+o", "-O", "+O", "--rcfile", "--init-file"];
const FIND_ACTIONS: [&str; 4] = ["-exec", "-execdir", "-ok", "-okdir"];
/// Each with its options that take the next word, and the number of operands before the command.
const WRAPPERS: [(&str, &str, usize); 17] = [
    ("builtin", "", 0),
    ("command", "", 0),
    ("exec", "-a", 0),
    ("env", "-u -C --unset --chdir", 0),
    ("timeout", "-s -k --signal --kill-after", 1),
    (
        "xargs",
        "-a -d -E -I -L -n -P -s --arg-file --delimiter --max-args --max-procs --max-chars",
        0,
    ),
    ("nohup", "", 0),
    ("setsid", "", 0),
    ("nice", "-n --adjustment", 0),
    ("ionice", "-c -n --class --classdata", 0),
    ("stdbuf", "-i -o -e", 0),
    ("time", "-f -o --format --output", 0),
    ("taskset", "", 1),
    ("flock", "-w -E --timeout", 1),
    ("unbuffer", "", 0),
    ("sudo", "-u -g -C -D", 0),
    ("doas", "-u -C", 0),
];

pub enum Started<'a> {
    Script(String),
    /// A shell that reads its commands from its input.
    FromInput,
    Commands {
        all: Vec<&'a [String]>,
        /// It gives them arguments of its own.
        adds_words: bool,
    },
}

pub fn is_shell(word: &str) -> bool {
    SHELLS.contains(&program_name(word))
}

/// Whether this launcher can run bash's own commands too.
pub fn is_part_of_bash(word: &str) -> bool {
    ["builtin", "command"].contains(&word)
}

/// `None` if it is no launcher. A shell that runs a file is an interpreter.
pub fn started_by(argv: &[String]) -> Option<Started<'_>> {
    let (program, words) = argv.split_first()?;
    let name = program_name(program);
    let commands = |all: Vec<_>, adds_words| Some(Started::Commands { all, adds_words });
    match name {
        _ if is_shell(name) => script_of(words),
        "eval" => Some(Started::Script(words.join(" "))),
        "find" => {
            let actions = words
                .split(|word| word == ";" || word == "+")
                .filter_map(|part| {
                    let action = part
                        .iter()
                        .position(|word| FIND_ACTIONS.contains(&word.as_str()))?;
                    Some(&part[action + 1..]).filter(|command| !command.is_empty())
                });
            commands(actions.collect(), true)
        }
        "command"
            if words
                .first()
                .is_some_and(|word| word == "-v" || word == "-V") =>
        {
            None
        }
        _ => {
            let (_, with_values, operands) =
                WRAPPERS.iter().find(|(listed, ..)| *listed == name)?;
            let takes_value = |option: &str| with_values.split(' ').any(|listed| listed == option);
            let mut rest = words
                .get(first_operand(words, takes_value) + operands..)
                .unwrap_or_default();
            while let Some((_, after)) = rest
                .split_first()
                .filter(|(word, _)| word.contains('=') && name == "env")
            {
                rest = after;
            }
            let is_command = rest.first().is_some_and(|word| !word.starts_with('-'));
            commands(Vec::from_iter(is_command.then_some(rest)), name == "xargs")
        }
    }
}

fn first_operand(words: &[String], takes_value: impl Fn(&str) -> bool) -> usize {
    let mut at = 0;
    while let Some(option) = words.get(at).filter(|word| word.starts_with(['-', '+'])) {
        at += 1 + usize::from(takes_value(option));
        if option == "--" {
            break;
        }
    }
    at.min(words.len())
}

fn script_of(words: &[String]) -> Option<Started<'_>> {
    let is_cluster_with = |option: &str, letter| {
        !option.starts_with("--") && option.starts_with('-') && option.contains(letter)
    };
    let takes_value = |option: &str| {
        SHELL_OPTIONS_WITH_VALUES.contains(&option)
            || (is_cluster_with(option, 'o') && option.ends_with('o'))
    };
    let (options, operands) = words.split_at(first_operand(words, takes_value));
    let has = |letter| options.iter().any(|option| is_cluster_with(option, letter));
    match operands.first() {
        Some(script) if has('c') => Some(Started::Script(script.clone())),
        Some(_) if !has('s') => None,
        _ => Some(Started::FromInput),
    }
}
