//! What `setup` does to one of a client's files.

use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::clients::{NAME, Wanted};
use super::document::Document;
use super::edits::{Applied, Record};
use crate::cli::{CliError, Result, print_difference};
use crate::host::system::is_dot_file;
use crate::model::text::visible;
use crate::sys::fs;

/// `None` stands for no file.
pub struct Change {
    pub file: PathBuf,
    before: Option<String>,
    after: Option<String>,
    /// `None` once the set-up has been taken back.
    record: Option<Record>,
    remarks: Vec<String>,
}

fn read(file: &Path) -> Result<(Option<String>, Document)> {
    let text = match std::fs::read_to_string(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        text => Some(text.map_err(|error| CliError::CannotRead(file.into(), error))?),
    };
    let document = Document::parse(file, text.as_deref().unwrap_or_default());
    let document =
        document.map_err(|error| CliError::ClientSettings(file.into(), error.to_string()))?;
    Ok((text, document))
}

/// Null if the file cannot be read.
pub fn settings_in(file: &Path) -> Value {
    read(file)
        .map(|(_, document)| document.value())
        .unwrap_or_default()
}

impl Change {
    pub fn adding(Wanted { file, edits }: Wanted) -> Result<Self> {
        let (before, mut document) = read(&file)?;
        let settings = document.value();
        let known = Record::read(&file).map_err(CliError::SetupRecord)?;
        let known = known.filter(|_| before.is_some());
        let mut record = known.unwrap_or(Record::new(before.is_none(), Vec::new()));
        // What an earlier policy called for goes.
        record.applied.retain(|applied| {
            let is_outdated = edits.iter().all(|(_, edit)| *edit != applied.edit)
                && applied.edit.holds_in(&settings);
            if is_outdated {
                applied.take_back(&mut document);
            }
            !is_outdated
        });
        let mut remarks = Vec::new();
        for (_, edit) in edits {
            let applied = edit.apply(&mut document);
            let applied = applied
                .map_err(|misfit| CliError::ClientSettings(file.clone(), misfit.to_string()))?;
            if let Some(previous) = applied
                .as_ref()
                .and_then(|applied| applied.previous.as_ref())
            {
                let keys = edit.keys.join(".");
                remarks.push(format!(
                    "had {keys} = {previous}, which `--remove` puts back"
                ));
            }
            record.applied.extend(applied);
        }
        // As text, since the order of keys can matter.
        let [old, new] = [settings, document.value()].map(|value| value.to_string());
        let after = if old == new {
            before.clone()
        } else {
            Some(document.text())
        };
        Ok(Self {
            file,
            before,
            after,
            record: Some(record),
            remarks,
        })
    }

    /// Without a record, as in a fresh clone, only what names the server is known to be ours.
    pub fn removing(Wanted { file, edits }: Wanted) -> Result<Self> {
        let (before, mut document) = read(&file)?;
        let settings = document.value();
        let edits = Vec::from_iter(edits.into_iter().map(|(_, edit)| edit));
        let known = Record::read(&file).map_err(CliError::SetupRecord)?;
        let is_known = known.is_some();
        let record = known.unwrap_or_else(|| {
            let ours = edits
                .iter()
                .filter(|edit| edit.names(NAME) && edit.holds_in(&settings))
                .cloned();
            let as_applied = |edit| Applied {
                edit,
                previous: None,
                existing: 0,
            };
            Record::new(true, ours.map(as_applied).collect())
        });
        for applied in record.applied.iter().rev() {
            applied.take_back(&mut document);
        }
        let (text, left) = (document.text(), document.value());
        let is_blank = text
            .chars()
            .all(|each| each.is_whitespace() || "{}".contains(each));
        let goes = is_blank && record.made_the_file && !file.is_symlink();
        let after = if left == settings {
            before.clone()
        } else {
            (!goes).then_some(text)
        };

        let mut staying = edits.iter().filter(|edit| edit.holds_in(&left));
        let remark = if is_known {
            let has_server = staying.any(|edit| edit.names(NAME));
            has_server.then_some(
                "named the server before this set-up. `--remove` once more takes that out too",
            )
        } else {
            let has_more = after != before && staying.next().is_some();
            has_more.then_some("was set up elsewhere, so its other settings may be yours, and stay. Some may keep the client's shell off")
        };
        Ok(Self {
            file,
            before,
            after,
            record: None,
            remarks: Vec::from_iter(remark.map(String::from)),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.before == self.after
    }

    pub fn print(&self, out: &mut impl Write) -> Result<()> {
        let name = self.file.to_string_lossy();
        let texts = [&self.before, &self.after].map(|text| text.as_deref().unwrap_or_default());
        print_difference([&name, &name], texts, out)
    }

    /// The record is written first and removed last. If the rest fails, it holds more than was
    /// done, which is harmless.
    pub fn carry_out(&self, project: &Path, out: &mut impl Write) -> Result<()> {
        let name = self
            .file
            .strip_prefix(project)
            .unwrap_or(&self.file)
            .display();
        if let Some(record) = &self.record {
            record.write(&self.file).map_err(CliError::SetupRecord)?;
        }
        if !self.is_empty() {
            self.write()
                .map_err(|error| CliError::CannotWrite(self.file.clone(), error))?;
            let verb = match (&self.before, &self.after) {
                (_, None) => "Removed",
                (None, _) => "Wrote",
                _ => "Changed",
            };
            writeln!(out, "{verb} {name}.")?;
        }
        if self.record.is_none() {
            Record::remove(&self.file).map_err(CliError::SetupRecord)?;
        }
        for remark in &self.remarks {
            writeln!(out, "  {name} {}.", visible(remark))?;
        }
        Ok(())
    }

    /// The file is replaced in one step, behind any link, and keeps its mode.
    fn write(&self) -> io::Result<()> {
        let real = fs::real_path(&self.file);
        let folder = real.parent().unwrap_or(&real);
        let Some(text) = &self.after else {
            std::fs::remove_file(&real)?;
            // It goes only if it is empty.
            let _ = is_dot_file(folder).then(|| std::fs::remove_dir(folder));
            return Ok(());
        };
        std::fs::create_dir_all(folder)?;
        let mut temporary = tempfile::Builder::new()
            .permissions(PermissionsExt::from_mode(0o666))
            .tempfile_in(folder)?;
        if let Ok(old) = real.metadata() {
            temporary.as_file().set_permissions(old.permissions())?;
        }
        temporary.write_all(text.as_bytes())?;
        temporary.as_file().sync_all()?;
        Ok(temporary.persist(&real).map(drop)?)
    }
}
