//! `shellfence trust`.

use std::io::Write;
use std::path::Path;

use indexmap::IndexSet;

use super::{CliError, Result, print_difference};
use crate::config::{PolicyFile, Sources};

use crate::trust::{self, FoundBy, TrustRecord};

pub fn trust(sources: &Sources, pin: bool, out: &mut impl Write) -> Result<()> {
    let file = trust::find_file(sources)?.ok_or(CliError::NothingToTrust)?;
    accept(sources, &file, pin, out)
}

pub fn accept(sources: &Sources, path: &Path, pin: bool, out: &mut impl Write) -> Result<()> {
    let file = PolicyFile::read(path)?;
    trust::compile(sources, Some(file.clone()))?;
    // A damaged record is replaced, which is how it gets mended.
    let before = TrustRecord::read(path).unwrap_or_else(|_| TrustRecord::blank(path));
    let accepted = before.accepted();
    if !accepted.text.is_empty() {
        print_difference(["accepted", "now"], [&accepted.text, &file.text], out)?;
        let paths: IndexSet<_> = accepted
            .shared
            .iter()
            .chain(&file.shared)
            .map(|shared| &shared.path)
            .collect();
        for path in paths {
            let texts = [&accepted, &file].map(|version| {
                let shared = version.shared.iter().find(|shared| shared.path == *path);
                shared.map_or("", |shared| &*shared.text)
            });
            print_difference([&format!("accepted {}", path.display()), "now"], texts, out)?;
        }
    }
    for shared in &file.shared {
        writeln!(out, "It includes {}.", shared.path.display())?;
    }
    let record = before.accepting(file, pin);
    let reach = record.write().map_err(CliError::TrustRecord)?;
    let edits = match record.pinned {
        true => "It is pinned: whatever an edit grants waits for another `shellfence trust`.",
        false => "Edits reload when saved.",
    };
    writeln!(out, "Trusted {}. {edits}", path.display())?;
    if reach == FoundBy::OnlyWithVariable {
        writeln!(
            out,
            "~/.local/state cannot be written, so this holds only for a server that is given \
             XDG_STATE_HOME."
        )?;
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
