//! `shellfence trust`.

use std::io::Write;
use std::path::{Path, PathBuf};

use super::Result;
use crate::config::trust::Record;
use crate::config::{Sources, read_text};
use crate::policy::Snapshot;
use crate::text;

fn policy_file(sources: &Sources) -> Result<PathBuf> {
    Ok(sources.file()?.ok_or("there is no policy.toml here; run `shellfence init`, or name the file with --policy")?)
}

fn save(record: &Record) -> Result<()> {
    Ok(record.write().map_err(|error| format!("the trust record cannot be written: {}", text::cause(&error)))?)
}

pub fn trust(sources: &Sources, pin: bool, out: &mut impl Write) -> Result<()> {
    accept(sources, &policy_file(sources)?, pin, out)
}

/// A file that is pinned stays pinned.
pub fn accept(sources: &Sources, file: &Path, pin: bool, out: &mut impl Write) -> Result<()> {
    let content = read_text(file)?;
    Snapshot::compile(sources.load_text(Some((&file.into(), content.clone())))?, sources)?;
    // A damaged record is replaced, which is how it gets mended.
    let before = Record::read(file).ok().flatten().unwrap_or_else(|| Record::new(file));
    if !before.accepted.is_empty() && before.accepted != content {
        let difference = similar::TextDiff::from_lines(&before.accepted, &content)
            .unified_diff()
            .header("accepted", "now")
            .to_string();
        difference.lines().try_for_each(|line| writeln!(out, "{}", text::visible(&line.replace('\t', "    "))))?;
    }
    let pinned = pin || before.pinned;
    save(&Record { trusted: true, pinned, accepted: content, hold: None, ..before })?;
    let edits = if pinned {
        "It is pinned: each edit waits for another `shellfence trust`."
    } else {
        "Edits reload when saved."
    };
    Ok(writeln!(out, "Trusted {}. {edits}", file.display())?)
}

pub fn revoke(sources: &Sources, out: &mut impl Write) -> Result<()> {
    let recorded = sources.candidates().into_iter().filter_map(|file| Record::read(&file).ok()?);
    let trusted: Vec<_> = recorded.filter(|record| record.trusted).collect();
    if trusted.is_empty() {
        writeln!(out, "No policy file here is trusted.")?;
    }
    for record in trusted {
        writeln!(
            out,
            "{} is no longer trusted. It still counts where it is named with --policy.",
            record.path.display()
        )?;
        save(&Record { trusted: false, pinned: false, ..record })?;
    }
    Ok(())
}
