//! The reference material that is generated from the code: JSON Schemas and the manual page.

use std::io::{self, Write};

use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::Value;

use super::arguments::SchemaName;

pub fn schema(of: SchemaName) -> Value {
    // Draft 7 is the newest that TOML and YAML editors read.
    let settings = SchemaSettings::draft07();
    let without_defaults = RecursiveTransform(|schema: &mut Schema| drop(schema.remove("default")));
    match of {
        SchemaName::Policy => settings
            .with_transform(without_defaults)
            .into_generator()
            .into_root_schema_for::<crate::config::Config>(),
        SchemaName::Result => settings
            .for_serialize()
            .into_generator()
            .into_root_schema_for::<crate::reply::Reply>(),
        SchemaName::Audit => settings
            .for_serialize()
            .into_generator()
            .into_root_schema_for::<crate::audit::AuditRecord>(),
    }
    .to_value()
}

/// One page, with a section for each subcommand.
pub fn manual(mut command: clap::Command, out: &mut impl Write) -> io::Result<()> {
    let subcommands: Vec<_> = command.get_subcommands().cloned().collect();
    let tool_help = command
        .get_after_help()
        .map(ToString::to_string)
        .unwrap_or_default();
    command = command.disable_help_subcommand(true);
    let page = clap_mangen::Man::new(command);
    page.render_title(out)?;
    page.render_name_section(out)?;
    page.render_synopsis_section(out)?;
    page.render_description_section(out)?;
    page.render_options_section(out)?;
    writeln!(
        out,
        ".SH TEMPLATE TOOLS AND VARIABLES\n.nf\n{}\n.fi\n.SH SUBCOMMANDS",
        tool_help.replace('-', "\\-")
    )?;
    for subcommand in subcommands {
        let about = subcommand
            .get_about()
            .map(ToString::to_string)
            .unwrap_or_default();
        writeln!(out, ".SS shellfence {}\n{about}.", subcommand.get_name())?;
        let mut section = Vec::new();
        clap_mangen::Man::new(subcommand.disable_help_flag(true))
            .render_options_section(&mut section)?;
        let text = String::from_utf8_lossy(&section);
        text.lines()
            .skip_while(|line| !line.starts_with(".TP"))
            .try_for_each(|line| writeln!(out, "{line}"))?;
    }
    Ok(())
}
