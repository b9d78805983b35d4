//! `shellfence trust`.

use std::io::Write;
use std::path::Path;

use super::{CliError, Result};
use crate::config::{PolicyFile, Sources};
use crate::model::text;
use crate::trust::{self, Reach, TrustRecord};

pub fn trust(sources: &Sources, pin: bool, out: &mut impl Write) -> Result<()> {
    let file = trust::find_file(sources)?.ok_or(CliError::NothingToTrust)?;
    accept(sources, &file, pin, out)
}

pub fn accept(sources: &Sources, path: &Path, pin: bool, out: &mut impl Write) -> Result<()> {
    let file = PolicyFile::read(path)?;
    trust::compile(sources, Some(file.clone()))?;
    // A damaged record is replaced, which is how it gets mended.
    let before = TrustRecord::read(path).unwrap_or_else(|_| TrustRecord::blank(path));
    if !before.accepted.is_empty() {
        print_difference(&before.accepted, &file.text, out)?;
    }
    let record = before.accepting(file.text, pin);
    let reach = record.write().map_err(CliError::TrustRecord)?;
    let edits = match record.pinned {
        true => "It is pinned: each edit waits for another `shellfence trust`.",
        false => "Edits reload when saved.",
    };
    writeln!(out, "Trusted {}. {edits}", path.display())?;
    if reach == Reach::OnlyWithVariable {
        writeln!(
            out,
            "~/.local/state cannot be written, so this holds only for a server that is given \
             XDG_STATE_HOME."
        )?;
    }
    Ok(())
}

fn print_difference(accepted: &str, now: &str, out: &mut impl Write) -> Result<()> {
    let difference = similar::TextDiff::from_lines(accepted, now);
    for line in difference
        .unified_diff()
        .header("accepted", "now")
        .to_string()
        .lines()
    {
        writeln!(out, "{}", text::visible(&line.replace('\t', "    ")))?;
    }
    Ok(())
}

pub fn revoke(sources: &Sources, out: &mut impl Write) -> Result<()> {
    let mut revoked_any = false;
    for file in sources.candidates() {
        let record = match TrustRecord::read(&file) {
            Ok(record) if !record.trusted && !record.pinned => continue,
            Ok(record) => record,
            // Whatever a damaged record said, it is taken back.
            Err(_) => TrustRecord::blank(&file),
        };
        record.revoked().write().map_err(CliError::TrustRecord)?;
        writeln!(
            out,
            "{} is no longer trusted. It still counts where it is named with --policy.",
            file.display()
        )?;
        revoked_any = true;
    }
    if !revoked_any {
        writeln!(out, "No policy file here is trusted.")?;
    }
    Ok(())
}
