//! What the model reads about the tools. Usage comes first, since clients cut descriptions at 2 kB.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::{Map, Value};

use super::{execute, fields, file, file_changes, job};
use crate::config::{Annotations, Decision};
use crate::model::{EXECUTE, FILE_CHANGES, FILE_EDIT, FILE_READ, FILE_WRITE, JOB, Mode, text};
use crate::policy::template::Template;
use crate::policy::{Offer, Snapshot};
use crate::reply::Reply;

const MAX_DESCRIPTION_BYTES: usize = 2000;
const MAX_ASKING_BYTES: usize = 350;
const EXECUTE_USAGE: &str = "Run allowed programs. Give `line`, as in \"grep -rn foo src | \
                             head\", or an argv as `command`, where a lone operator acts as one. \
                             No shell runs: quotes, | && || ; < > >> 2> 2>&1, <<'EOF', globs and \
                             cd work; $VAR, $(…) and loops do not.";
const SHELL_USAGE: &str = "Run a bash `line`, or an argv as `command`. Each call starts afresh: cd and variables do \
                           not last. What it leaves running becomes a job.";
const JOB_USAGE: &str = "Follow up on a jobId. wait: for its end, `pattern` or `timeout`. read: page or \
                         search its output. input: send text, get the answer. stop. list.";

/// Each one's name, description and fields, and those of them that are required.
const FILE_TOOLS: [(&str, &str, &[fields::Field], &[&str]); 4] = [
    (
        FILE_READ,
        "Read numbered lines, or an image.",
        &file::READ_FIELDS,
        &["path"],
    ),
    (
        FILE_WRITE,
        "Create or replace a file.",
        &file::WRITE_FIELDS,
        &["path", "content"],
    ),
    (
        FILE_EDIT,
        "Replace exact text, which must occur once unless `all`.",
        &file::EDIT_FIELDS,
        &["path", "old", "new"],
    ),
    (
        FILE_CHANGES,
        "List, show or undo what calls changed.",
        &file_changes::FIELDS,
        &["action"],
    ),
];

#[derive(Debug, PartialEq)]
pub struct Listing {
    pub name: String,
    pub description: String,
    pub input_schema: Map<String, Value>,
    pub annotations: Option<Annotations>,
    /// Its results have no structure.
    pub is_file_tool: bool,
}

/// The owner's template of the same name takes its place.
pub fn is_file_tool(snapshot: &Snapshot, name: &str) -> bool {
    FILE_TOOLS.iter().any(|tool| tool.0 == name)
        && snapshot.has_file_tools()
        && !snapshot.templates.contains_key(name)
}

pub fn lists_execute(snapshot: &Snapshot) -> bool {
    snapshot.allows_commands() || snapshot.templates.is_empty()
}

pub fn lists_job(snapshot: &Snapshot) -> bool {
    lists_execute(snapshot)
        || snapshot
            .templates
            .values()
            .any(|template| snapshot.tool_makes_jobs(template))
}

pub fn listings(snapshot: &Snapshot) -> Vec<Listing> {
    let is_read_only = snapshot.is_read_only();
    let command_hints = Annotations {
        read_only_hint: Some(is_read_only),
        destructive_hint: Some(!is_read_only),
        open_world_hint: Some(snapshot.reaches_network()),
        ..Annotations::default()
    };
    let mut listings = Vec::new();
    if lists_execute(snapshot) {
        listings.push(Listing {
            name: EXECUTE.into(),
            description: describe_execute(snapshot),
            input_schema: fields::schema(
                &execute::FIELDS[..execute::FIELDS.len() - usize::from(!snapshot.takes_requests())],
                &[],
            ),
            annotations: Some(command_hints.clone()),
            is_file_tool: false,
        });
    }
    if lists_job(snapshot) {
        listings.push(Listing {
            name: JOB.into(),
            description: JOB_USAGE.into(),
            input_schema: fields::schema(&job::FIELDS, &["action"]),
            // Input to a job can do whatever the job can, and `stop` ends a tool's work.
            annotations: snapshot.templates.is_empty().then_some(command_hints),
            is_file_tool: false,
        });
    }
    let file_tools = FILE_TOOLS
        .into_iter()
        .filter(|tool| is_file_tool(snapshot, tool.0));
    listings.extend(
        file_tools.map(|(name, description, fields, required)| Listing {
            name: name.into(),
            description: description.into(),
            input_schema: fields::schema(fields, required),
            annotations: Some(Annotations {
                read_only_hint: Some(name == FILE_READ),
                open_world_hint: Some(false),
                ..Annotations::default()
            }),
            is_file_tool: true,
        }),
    );
    let templates = snapshot
        .templates
        .values()
        .filter(|template| snapshot.tool_decision(template) != Decision::Deny);
    listings.extend(templates.map(|template| template_listing(snapshot, template)));
    listings
}

fn template_listing(snapshot: &Snapshot, template: &Template) -> Listing {
    let read_only = Annotations {
        read_only_hint: Some(true),
        destructive_hint: Some(false),
        open_world_hint: Some(false),
        ..Annotations::default()
    };
    let written = template.definition.annotations.clone();
    Listing {
        name: template.name.clone(),
        description: template.description(),
        input_schema: template.input_schema().clone(),
        annotations: written.or_else(|| snapshot.is_tool_read_only(template).then_some(read_only)),
        is_file_tool: false,
    }
}

fn describe_execute(snapshot: &Snapshot) -> String {
    let timeouts = snapshot.timeouts();
    let timing = match timeouts.hand_off {
        Some(after) => format!("After {}s a call becomes a job.", after.as_secs_f64()),
        None => format!(
            "Timeout {}s, at most {}s.",
            timeouts.usual.as_secs_f64(),
            timeouts.max.as_secs_f64()
        ),
    };
    let usage = if snapshot.has_shell() {
        SHELL_USAGE
    } else {
        EXECUTE_USAGE
    };
    let usage = format!("{usage} {timing}\n");
    if !snapshot.allows_commands() {
        return usage
            + "No commands are allowed yet. The owner sets ALLOW_COMMANDS, or runs `shellfence \
               init`.";
    }
    let mut asking = fit(snapshot.offers(Decision::Ask), MAX_ASKING_BYTES);
    if !asking.is_empty() {
        asking.insert_str(0, "\nAsks the user first: ");
    }
    if snapshot.unlisted() == Decision::Allow {
        let denied = fit(snapshot.offers(Decision::Deny), MAX_ASKING_BYTES);
        let label = if denied.is_empty() { "" } else { "\nDenied: " };
        return format!("{usage}Any program may run.{asking}{label}{denied}");
    }
    if snapshot.unlisted() == Decision::Ask {
        asking += "\nAny other program asks the user first.";
    }
    let room = MAX_DESCRIPTION_BYTES - usage.len() - asking.len() - "Allowed: …".len();
    format!(
        "{usage}Allowed: {}{asking}",
        fit(snapshot.offers(Decision::Allow), room)
    )
}

/// Shortens the longest lists of subcommands first, so that every program is still named.
fn fit(mut offers: Vec<Offer>, room: usize) -> String {
    const MORE: &str = "…";
    let size_of = |offer: &Offer| {
        offer.program.len() + offer.forms.iter().map(|form| form.len() + 2).sum::<usize>() + 3
    };
    let mut size: usize = offers.iter().map(size_of).sum();
    // Far more than fits is simply cut, since shortening it would take long and not be enough.
    while size > room && size < 20 * room {
        let longest = offers
            .iter_mut()
            .filter(|offer| offer.forms.len() > 2)
            .max_by_key(|offer| size_of(offer));
        let Some(offer) = longest else { break };
        size -= size_of(offer);
        offer.forms.pop_if(|last| last == MORE);
        offer.forms.pop();
        offer.forms.push(MORE.into());
        size += size_of(offer);
    }
    text::clip(&text::list(offers.iter().map(Offer::to_string)), room).into()
}

pub fn instructions(snapshot: &Snapshot) -> String {
    let fence = match (
        snapshot.mode(),
        snapshot.is_read_only() && snapshot.templates.is_empty(),
    ) {
        (Mode::Off, _) => "",
        (_, true) => " A sandbox lets them read it and change nothing.",
        _ => {
            " A sandbox keeps them to it and a private /tmp, hides secrets, and opens only the \
             network that the policy grants."
        }
    };
    format!(
        "Commands run in {} under its owner's policy.{fence} A refusal says what is allowed \
         instead; only the owner can change the policy.",
        snapshot.workspace.display()
    )
}

/// Without `$schema`, `$ref` or prose, which some clients reject and all of them pay for.
pub fn result_schema() -> Map<String, Value> {
    let strip = RecursiveTransform(|schema: &mut schemars::Schema| {
        ["description", "title", "format", "minimum", "default"]
            .iter()
            .for_each(|key| drop(schema.remove(*key)));
    });
    let settings = SchemaSettings::draft2020_12()
        .for_serialize()
        .with(|settings| {
            settings.inline_subschemas = true;
            settings.meta_schema = None;
        });
    let schema = settings
        .with_transform(strip)
        .into_generator()
        .into_root_schema_for::<Reply>();
    schema.as_object().cloned().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn subcommands_give_way_before_any_program_does() {
        let offer = |program: &str, forms: &str| Offer {
            program: program.into(),
            forms: forms.split_whitespace().map(String::from).collect(),
        };
        let offers = vec![offer("git", "status diff log show blame"), offer("ls", "")];
        assert_eq!(
            fit(offers.clone(), 100),
            "git (status, diff, log, show, blame), ls"
        );
        assert_eq!(fit(offers, 32), "git (status, diff, …), ls");
    }
}
