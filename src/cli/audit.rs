//! `shellfence audit`: the log as a table.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::SystemTime;

use indexmap::IndexMap;
use serde::Serialize;

use super::arguments::AuditFilter;
use super::suggestions::Suggestions;
use super::{CliError, Result};
use crate::audit::{AuditRecord, CallRecord, ResultType, chain};
use crate::config::Sources;
use crate::model::text::{self, visible};
use crate::trust::inspect;

const MAX_FAULTS: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum RowResult {
    /// The command ran to its end, whatever its exit code
    Success,
    Rejected,
    Timeout,
    OutputCap,
    ProcessError,
    Cancelled,
    /// It started, and is still running or its server was killed
    Unfinished,
}

impl From<ResultType> for RowResult {
    fn from(result: ResultType) -> Self {
        match result {
            ResultType::Success => Self::Success,
            ResultType::Rejected => Self::Rejected,
            ResultType::Timeout => Self::Timeout,
            ResultType::OutputCap => Self::OutputCap,
            ResultType::ProcessError => Self::ProcessError,
            ResultType::Cancelled => Self::Cancelled,
        }
    }
}

struct Row<'a> {
    time: &'a str,
    tool: &'a str,
    result: RowResult,
    exit_code: Option<i32>,
    seconds: f64,
    command: String,
    /// What came of it, each with a label.
    details: Vec<(&'static str, String)>,
}

pub fn verify(sources: &Sources, filter: &AuditFilter, out: &mut impl Write) -> Result {
    let log = match &filter.file {
        Some(file) if file == "-" => return Err(CliError::VerifyNeedsFile),
        Some(file) => std::path::absolute(file)?,
        None => inspect(sources)?
            .snapshot
            .audit_file()
            .ok_or(CliError::NoAuditFile)?
            .into(),
    };
    let found = chain::verify(&log).map_err(|error| CliError::CannotRead(log.clone(), error))?;
    for (file, line, fault) in found.faults.iter().take(MAX_FAULTS) {
        writeln!(out, "{}:{line}: {fault}", file.display())?;
    }
    if found.unchained > 0 {
        writeln!(
            out,
            "The first {} lines are from before the chain, and cannot be checked.",
            found.unchained
        )?;
    }
    if found.torn > 0 {
        writeln!(out, "Lines whose writing was interrupted: {}.", found.torn)?;
    }
    match found.latest_hash {
        _ if !found.faults.is_empty() => writeln!(
            out,
            "The log has been changed. Faults: {}.",
            found.faults.len()
        )?,
        None if !log.exists() => writeln!(out, "{} does not exist.", log.display())?,
        None => writeln!(
            out,
            "{} has no chained records, so nothing was checked.",
            log.display()
        )?,
        Some(hash) => {
            writeln!(
                out,
                "The chain is whole. Records: {}. The latest hash: {hash}",
                found.chained
            )?;
            if !found.has_head {
                writeln!(
                    out,
                    "There is no {}{}, so records may be missing from the end.",
                    log.display(),
                    chain::HEAD_ENDING
                )?;
            }
            return Ok(ExitCode::SUCCESS);
        }
    }
    Ok(ExitCode::FAILURE)
}

pub fn audit(sources: &Sources, filter: &AuditFilter) -> Result<()> {
    let policy = (filter.file.is_none() || filter.suggest)
        .then(|| inspect(sources))
        .transpose()?;
    let snapshot = policy.as_ref().map(|policy| &*policy.snapshot);
    let file = filter.file.as_deref().or_else(|| snapshot?.audit_file());
    let input = open(file.ok_or(CliError::NoAuditFile)?, filter.file.is_some())?;
    let since = earliest_time(filter);
    let mut out = BufWriter::new(io::stdout().lock());
    if let Some(snapshot) = snapshot.filter(|_| filter.suggest) {
        let mut suggestions = Suggestions::default();
        for_each_record(input, |record| {
            if Row::of(&record).passes(filter, &since) {
                suggestions.add(record, snapshot);
            }
            Ok(())
        })?;
        suggestions.print(sources, snapshot, &mut out)?;
    } else {
        print_table(input, filter, &since, &mut out)?;
    }
    Ok(out.flush()?)
}

/// With its rotated files before it. The policy's own log need not exist yet.
fn open(file: &Path, must_exist: bool) -> Result<Box<dyn BufRead>> {
    if file.as_os_str() == "-" {
        return Ok(Box::new(io::stdin().lock()));
    }
    let mut files = chain::files_of(file);
    if files.is_empty() && must_exist {
        files.push(file.into());
    }
    let mut whole: Box<dyn Read> = Box::new(io::empty());
    for file in files {
        let opened =
            std::fs::File::open(&file).map_err(|error| CliError::CannotRead(file, error))?;
        whole = Box::new(whole.chain(opened));
    }
    Ok(Box::new(BufReader::new(whole)))
}

/// In RFC 3339, which sorts as text. Empty if there is no bound.
fn earliest_time(filter: &AuditFilter) -> String {
    let time = filter
        .since
        .and_then(|age| SystemTime::now().checked_sub(*age));
    let time = time.filter(|time| *time > SystemTime::UNIX_EPOCH);
    time.map(|time| humantime::format_rfc3339_millis(time).to_string())
        .unwrap_or_default()
}

/// Gives each call once: by the record of its end or, after all others, by that of its start.
fn for_each_record(
    input: impl BufRead,
    mut visit: impl FnMut(AuditRecord) -> io::Result<()>,
) -> io::Result<()> {
    let mut unfinished = IndexMap::new();
    let mut damaged = 0;
    for line in input.split(b'\n') {
        let line = line?;
        // A captured standard error holds the server's other messages too.
        let Some(start) = memchr::memmem::find(&line, b"{\"event\":") else {
            continue;
        };
        match serde_json::from_slice(&line[start..]) {
            Ok(AuditRecord::Start(started)) => drop(unfinished.insert(started.id.clone(), started)),
            Ok(record) => {
                if let AuditRecord::Call(call) = &record {
                    call.id.as_ref().and_then(|id| unfinished.swap_remove(id));
                }
                visit(record)?;
            }
            Err(_) => damaged += 1,
        }
    }
    if damaged > 0 {
        tracing::warn!("{damaged} lines were not whole records, and are left out");
    }
    unfinished.sort_by(|_, a, _, b| a.timestamp.cmp(&b.timestamp));
    unfinished
        .into_values()
        .map(AuditRecord::Start)
        .try_for_each(visit)
}

fn print_table(
    input: impl BufRead,
    filter: &AuditFilter,
    since: &str,
    out: &mut impl Write,
) -> io::Result<()> {
    writeln!(
        out,
        "{:<19}  {:<13}  {:>4}  {:>8}  COMMAND",
        "TIME (UTC)", "RESULT", "EXIT", "SECONDS"
    )?;
    let mut latest = VecDeque::new();
    for_each_record(input, |record| {
        let row = Row::of(&record);
        match filter.last {
            _ if !row.passes(filter, since) => {}
            Some(most) => {
                latest.push_back(row.line());
                latest.drain(..latest.len().saturating_sub(most));
            }
            None => writeln!(out, "{}", row.line())?,
        }
        Ok(())
    })?;
    latest.iter().try_for_each(|line| writeln!(out, "{line}"))
}

impl<'a> Row<'a> {
    fn of(record: &'a AuditRecord) -> Self {
        match record {
            AuditRecord::Call(call) => Self {
                time: &call.timestamp,
                tool: &call.tool,
                result: call.result_type.into(),
                exit_code: call.return_code,
                seconds: call.duration,
                command: call
                    .line
                    .clone()
                    .unwrap_or_else(|| show_command(&call.tool, &call.argv)),
                details: details_of(call),
            },
            AuditRecord::Start(start) => Self {
                time: &start.timestamp,
                tool: &start.tool,
                result: RowResult::Unfinished,
                exit_code: None,
                seconds: 0.0,
                command: show_command(&start.tool, &start.argv),
                details: Vec::new(),
            },
            AuditRecord::Network(refusal) => Self {
                time: &refusal.timestamp,
                tool: "",
                result: RowResult::Rejected,
                exit_code: None,
                seconds: 0.0,
                command: format!("[network] {}:{}", refusal.host, refusal.port),
                details: vec![("refused", refusal.reason.clone())],
            },
            AuditRecord::Credential(used) => Self {
                time: &used.timestamp,
                tool: "",
                result: RowResult::Success,
                exit_code: None,
                seconds: 0.0,
                command: format!(
                    "[credential {}] {} {}",
                    used.credential, used.action, used.target
                ),
                details: Vec::new(),
            },
        }
    }

    fn passes(&self, filter: &AuditFilter, since: &str) -> bool {
        self.time >= since
            && (filter.result.is_empty() || filter.result.contains(&self.result))
            && filter
                .tool
                .as_ref()
                .is_none_or(|wanted| wanted == self.tool)
            && filter
                .grep
                .as_ref()
                .is_none_or(|wanted| self.command.contains(wanted))
    }

    fn line(&self) -> String {
        let Self {
            seconds, command, ..
        } = self;
        let time = self.time.get(..19).unwrap_or(self.time).replace('T', " ");
        let result = text::name_of(&self.result);
        let code = self.exit_code.map_or("-".into(), |code| code.to_string());
        let row = format!("{time:<19}  {result:<13}  {code:>4}  {seconds:>8.3}  {command}");
        let details = self
            .details
            .iter()
            .map(|(label, text)| format!("  [{label}: {text}]"));
        visible(&(row + &details.collect::<String>())).into()
    }
}

fn details_of(call: &CallRecord) -> Vec<(&'static str, String)> {
    let mut details = Vec::from_iter(
        call.changes
            .iter()
            .map(|changes| ("changes", changes.to_string())),
    );
    details.extend((!call.hosts.is_empty()).then(|| ("reached", text::list(&call.hosts))));
    if call.result_type == ResultType::Rejected {
        // A call that was allowed can still be refused, as for a redirection.
        let rule = call
            .rule
            .as_ref()
            .filter(|rule| !rule.starts_with("allow "));
        let rule = rule.map(|rule| format!("Rule: {rule}."));
        let parts: Vec<_> = [call.error.clone(), rule, call.reason.clone()]
            .into_iter()
            .flatten()
            .collect();
        details.push(("refused", parts.join(" ")));
    }
    details.extend(call.notes.iter().map(|note| ("note", note.clone())));
    details
}

fn show_command(tool: &str, argv: &[String]) -> String {
    let show = |word: &String| match word.is_empty() || word.contains(' ') {
        true => text::show_argv(std::slice::from_ref(word)),
        false => word.clone(),
    };
    let words = argv.iter().map(show).collect::<Vec<_>>().join(" ");
    if tool == crate::model::EXECUTE {
        words
    } else {
        format!("[{tool}] {words}")
    }
}
