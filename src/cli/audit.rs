//! `shellfence audit`: the log as a table, and rules for what was refused.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::time::SystemTime;

use indexmap::IndexMap;

use super::Result;
use super::arguments::AuditFilter;
use crate::audit::{CallRecord, Record, ResultType};
use crate::config::{NetworkGrant, Sources};
use crate::policy::Snapshot;
use crate::text::{self, visible};

pub fn audit(sources: &Sources, filter: &AuditFilter) -> Result<()> {
    let snapshot = (filter.file.is_none() || filter.suggest).then(|| super::read_policy(sources)).transpose()?;
    let named = filter.file.as_deref().or_else(|| snapshot.as_ref()?.audit_file());
    let input: Box<dyn BufRead> =
        match named.ok_or("the policy sets no `audit.file`; name the log to read, or - for standard input")? {
            file if file.as_os_str() == "-" => Box::new(io::stdin().lock()),
            file => Box::new(BufReader::new(
                std::fs::File::open(file).map_err(|error| format!("{}: {}", file.display(), text::cause(&error)))?,
            )),
        };
    let mut out = BufWriter::new(io::stdout().lock());
    let since =
        filter.since.and_then(|age| SystemTime::now().checked_sub(*age).filter(|time| *time > SystemTime::UNIX_EPOCH));
    let since = since.map(|time| humantime::format_rfc3339_millis(time).to_string()).unwrap_or_default();
    let (mut suggestions, mut latest, mut damaged) = (Suggestions::default(), VecDeque::new(), 0);
    if !filter.suggest {
        writeln!(out, "{:<19}  {:<13}  {:>4}  {:>8}  COMMAND", "TIME (UTC)", "RESULT", "EXIT", "SECONDS")?;
    }
    for line in input.split(b'\n') {
        let line = line?;
        // A captured standard error holds the server's other messages too.
        let Some(start) = memchr::memmem::find(&line, b"{\"event\":") else { continue };
        let Ok(record) = serde_json::from_slice::<Record>(&line[start..]) else {
            damaged += 1;
            continue;
        };
        match (row(&record, filter, &since), &snapshot, filter.last) {
            (None, ..) => {}
            (Some(_), Some(snapshot), _) if filter.suggest => suggestions.add(record, snapshot),
            (Some(row), _, Some(most)) => {
                latest.push_back(row);
                latest.drain(..latest.len().saturating_sub(most));
            }
            (Some(row), ..) => writeln!(out, "{row}")?,
        }
    }
    latest.iter().try_for_each(|row| writeln!(out, "{row}"))?;
    if filter.suggest {
        suggestions.print(&mut out)?;
    }
    if damaged > 0 {
        tracing::warn!("{damaged} lines were not whole records, and are left out");
    }
    Ok(out.flush()?)
}

/// `None` if the filter leaves the record out.
fn row(record: &Record, filter: &AuditFilter, since: &str) -> Option<String> {
    let (time, tool, result, call, command) = match record {
        Record::Call(call) if call.tool == crate::tools::EXECUTE => {
            (&call.timestamp, &*call.tool, call.result_type, Some(call), shown(call))
        }
        Record::Call(call) => {
            (&call.timestamp, &*call.tool, call.result_type, Some(call), format!("[{}] {}", call.tool, shown(call)))
        }
        Record::Network(refusal) => {
            (&refusal.timestamp, "", ResultType::Rejected, None, format!("[network] {}:{}", refusal.host, refusal.port))
        }
    };
    let is_wanted = time.as_str() >= since
        && (filter.result.is_empty() || filter.result.contains(&result))
        && filter.tool.as_ref().is_none_or(|wanted| wanted == tool)
        && filter.grep.as_ref().is_none_or(|wanted| command.contains(wanted));
    is_wanted.then(|| {
        let code = call.and_then(|call| call.return_code).map_or("-".into(), |code| code.to_string());
        let (time, seconds) =
            (time.get(..19).unwrap_or(time).replace('T', " "), call.map_or(0.0, |call| call.duration));
        visible(&format!("{time:<19}  {:<13}  {code:>4}  {seconds:>8.3}  {command}", text::name_of(&result))).into()
    })
}

fn shown(call: &CallRecord) -> String {
    let word = |word: &String| {
        if word.is_empty() || word.contains(' ') { text::show_argv(std::slice::from_ref(word)) } else { word.clone() }
    };
    call.argv.iter().map(word).collect::<Vec<_>>().join(" ")
}

#[derive(Default)]
struct Suggestions {
    /// Each command, with how often it was refused and whether a guard refuses it too.
    commands: IndexMap<Vec<String>, (usize, bool)>,
    hosts: indexmap::IndexSet<String>,
}

impl Suggestions {
    fn add(&mut self, record: Record, snapshot: &Snapshot) {
        match record {
            Record::Network(refusal) => {
                let is_one_host =
                    |grant: &NetworkGrant| matches!(grant, NetworkGrant::Name(..) | NetworkGrant::Address(..));
                self.hosts.extend(NetworkGrant::try_from(refusal.host).ok().filter(is_one_host).map(String::from));
            }
            Record::Call(call) => {
                if let Some((command, runs_code)) = snapshot.rule_to_allow(&call.refused) {
                    let entry = self.commands.entry(command).or_default();
                    *entry = (entry.0 + 1, entry.1 || runs_code);
                }
            }
        }
    }

    /// A client chose these words, so each is printed as a quoted TOML string and nothing else.
    fn print(mut self, out: &mut impl Write) -> io::Result<()> {
        let list = |words: Vec<String>| {
            toml::Value::from(words.iter().map(|word| visible(word).into_owned()).collect::<Vec<_>>())
        };
        if self.commands.is_empty() && self.hosts.is_empty() {
            return writeln!(out, "# Nothing was refused that a rule would allow.");
        }
        self.commands.sort_by(|_, a, _, b| b.0.cmp(&a.0));
        for (command, (count, runs_code)) in self.commands {
            writeln!(out, "# Times refused: {count}\n[[rules]]\ncommand = {}\ndecision = \"allow\"", list(command))?;
            writeln!(
                out,
                "{}",
                if runs_code {
                    "# A guard refuses it too, as it can run any code. To permit that:\n# runs_code = true\n"
                } else {
                    ""
                }
            )?;
        }
        if !self.hosts.is_empty() {
            writeln!(
                out,
                "# For [sandbox], or for the rule that needs them:\n# network = {}",
                list(self.hosts.into_iter().collect())
            )?;
        }
        Ok(())
    }
}
