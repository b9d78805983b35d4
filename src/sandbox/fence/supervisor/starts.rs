//! Judges each program as it starts.
//!
//! The kernel reads the path and the arguments again afterwards. So against code that changes them
//! in between, this is advice and no fence. Only "start nothing" holds whatever the code does.

use std::collections::HashMap;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::io::Errno;

use super::paths::Name;
use super::{Answer, Halt, Supervised};
use crate::model::paths::file_name;
use crate::model::script::launchers;
use crate::model::text::{clip, list, quote};
use crate::model::{NamesToJudge, NotStarted, StartVerdict, Starts};
use crate::sandbox::wire::{SupervisorError, Topic};

const MAX_AUDITED: usize = 100;
const MAX_AUDITED_WORDS: usize = 32;
const MAX_AUDITED_WORD_BYTES: usize = 400;
/// More than fit in the kernel's room for arguments.
const MAX_WORDS: usize = 1 << 18;
const MAX_PROCESSES: usize = 1 << 14;

#[derive(Default)]
pub struct Starting {
    /// For the stage's own process.
    pub first: Starts,
    pub names: NamesToJudge,
    /// Where `first` is `IfAllowed`, what each process that has started a program may start now.
    by_process: HashMap<u32, Starts>,
    pub started: Vec<Vec<String>>,
}

fn shortened(argv: &[String]) -> Vec<String> {
    let words = argv.iter().take(MAX_AUDITED_WORDS);
    words
        .map(|word| clip(word, MAX_AUDITED_WORD_BYTES).into())
        .collect()
}

/// As tar starts its compressor. The shell is held to the same list.
fn is_shell_for_helper(argv: &[String], helpers: &[String]) -> bool {
    let is_plain = |text: &str| {
        text.chars()
            .all(|each| each.is_ascii_alphanumeric() || " -_".contains(each))
    };
    matches!(argv, [shell, option, text] if launchers::is_shell(shell)
        && option == "-c"
        && is_plain(text)
        && helpers.iter().any(|helper| text.split(' ').next() == Some(helper)))
}

impl Supervised<'_> {
    /// A process that has started no program is as free as its parent.
    fn what_requester_may_start(&self) -> Starts {
        let Starting {
            first, by_process, ..
        } = &self.session.starting;
        let mut line = self.requester.ancestry();
        let nearest = (!by_process.is_empty()).then(|| line.find_map(|pid| by_process.get(&pid)));
        nearest.flatten().unwrap_or(first).clone()
    }

    /// A program that nobody may read is closed to the supervisor too, and can still start others.
    pub(super) fn unless_free_to_start(&self, error: io::Error) -> Halt {
        let is_start = [libc::SYS_execve, libc::SYS_execveat].contains(&self.requester.call.number);
        match is_start && self.what_requester_may_start() == Starts::UnlessDenied {
            true => Halt::LetThrough,
            false => error.into(),
        }
    }

    pub(super) fn start(&mut self, name: &Name, argv_address: u64) -> Answer {
        let starting = &self.session.starting;
        if starting.first == Starts::UnlessDenied && starting.names.denied.is_empty() {
            return Err(Halt::LetThrough);
        }
        let parent = self.what_requester_may_start();
        let is_held = matches!(parent, Starts::Only(_));
        // Shells try each folder of PATH, and the kernel knows what to say of the wrong ones.
        let program = match self.requester.object(name) {
            Ok(program) if program.metadata.is_file() && program.metadata.mode() & 0o111 != 0 => {
                program
            }
            Err(failed @ Halt::Failed(_)) if is_held => return Err(failed),
            _ if is_held => return Err(Errno::ACCESS.into()),
            _ => return Err(Halt::LetThrough),
        };
        let real = self.rules.path_of(&program.handle)?;
        let path = if name.path.as_os_str().is_empty() {
            &real
        } else {
            &name.path
        };
        let names = [path, &real].map(|path| file_name(path));
        let must_ask = names
            .iter()
            .any(|name| self.session.starting.names.has(name, &parent));
        if parent == Starts::UnlessDenied && !must_ask {
            return Err(Halt::LetThrough);
        }
        let most_words = if must_ask {
            MAX_WORDS
        } else {
            MAX_AUDITED_WORDS
        };
        let mut argv = vec![path.to_string_lossy().into_owned()];
        argv.extend(
            self.requester
                .read_words(argv_address, most_words)?
                .into_iter()
                .skip(1),
        );
        let verdict = match &parent {
            Starts::Only(helpers) if !self.is_helper(&real, &names, &argv, helpers) => {
                Err(NotStarted(format!(
                    "{} was refused as it started. This command may start {}.",
                    quote(&names[0]),
                    match helpers.is_empty() {
                        true => "no other program".into(),
                        false => format!("only: {}", list(helpers)),
                    }
                )))
            }
            _ if must_ask => self.ask_about(&parent, &argv)?,
            Starts::IfAllowed if launchers::started_by(&argv).is_none() => Ok(Starts::UnlessDenied),
            _ => Ok(parent.clone()),
        };
        self.requester.confirm()?;
        argv[0] = names[0].clone();
        match verdict {
            Ok(starts) => {
                if parent == Starts::IfAllowed {
                    self.note_start(starts, &argv);
                }
                Err(Halt::LetThrough)
            }
            Err(NotStarted(why)) => {
                let argv = shortened(&argv);
                self.session
                    .report(SupervisorError::NotStarted { argv, why });
                Err(Errno::ACCESS.into())
            }
        }
    }

    fn is_helper(
        &self,
        real: &Path,
        names: &[String],
        argv: &[String],
        helpers: &[String],
    ) -> bool {
        let is_listed = names.iter().any(|name| helpers.contains(name));
        (is_listed || is_shell_for_helper(argv, helpers))
            && !self
                .rules
                .may_be_planted(real, || crate::sys::fs::open_without_links(real).ok())
    }

    fn ask_about(&mut self, parent: &Starts, argv: &[String]) -> io::Result<StartVerdict> {
        let directory = self.rules.path_of(&self.requester.follow("cwd")?)?;
        self.session.inquire(
            self.rules,
            &directory,
            Topic::Start(parent.clone(), argv.into()),
        )
    }

    fn note_start(&mut self, starts: Starts, argv: &[String]) {
        let Starting {
            by_process,
            started,
            ..
        } = &mut self.session.starting;
        if by_process.len() >= MAX_PROCESSES {
            by_process.retain(|pid, _| self.requester.exists(*pid));
        }
        by_process.insert(self.requester.call.pid, starts);
        if started.len() < MAX_AUDITED {
            started.push(shortened(argv));
        }
    }
}
