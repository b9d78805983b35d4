//! What the model reads about the tools. Usage comes first, since clients cut descriptions at 2 kB.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::{Map, Value};

use super::{EXECUTE, JOB, execute, fields, job};
use crate::config::{Annotations, Decision, Mode, defaults};
use crate::policy::Snapshot;
use crate::reply::Reply;
use crate::text;

const MAX_DESCRIPTION_BYTES: usize = 2000;

#[derive(Debug, PartialEq)]
pub struct Listing {
    pub name: String,
    pub description: String,
    pub input_schema: Map<String, Value>,
    pub annotations: Option<Annotations>,
}

impl Snapshot {
    pub fn lists_execute(&self) -> bool {
        self.allows_commands() || self.templates.is_empty()
    }

    pub fn lists_job(&self) -> bool {
        let mut limits = self.templates.values().map(|template| &template.definition.limits).chain([self.limits()]);
        self.lists_execute() || limits.any(|limits| limits.reply.is_some() || limits.hand_off.is_some())
    }
}

pub fn listings(snapshot: &Snapshot) -> Vec<Listing> {
    let hints = |read_only: bool, open_world: bool| Annotations {
        read_only_hint: Some(read_only),
        destructive_hint: Some(!read_only),
        open_world_hint: Some(open_world),
        ..Annotations::default()
    };
    let commands = || Some(hints(snapshot.is_read_only(), snapshot.reaches_network()));
    let execute = snapshot.lists_execute().then(|| Listing {
        name: EXECUTE.into(),
        description: describe_execute(snapshot),
        input_schema: fields::schema(&execute::FIELDS, &[]),
        annotations: commands(),
    });
    let job = snapshot.lists_job().then(|| Listing {
        name: JOB.into(),
        description: "Follow up on a jobId. wait: until it ends or `timeout`. read: page or search its whole output. \
                      input: write to its stdin. stop: end it. list: recent jobs."
            .into(),
        input_schema: fields::schema(&job::FIELDS, &["action"]),
        // Input to a job can do whatever the job can, and `stop` ends a tool's work.
        annotations: commands().filter(|_| snapshot.templates.is_empty()),
    });
    let templates = snapshot.templates.values().filter(|template| template.definition.decision != Some(Decision::Deny));
    let templates = templates.map(|template| Listing {
        name: template.name.clone(),
        description: template.description(),
        input_schema: template.input_schema().clone(),
        annotations: template
            .definition
            .annotations
            .clone()
            .or_else(|| template.is_read_only(snapshot).then(|| hints(true, false))),
    });
    execute.into_iter().chain(job).chain(templates).collect()
}

fn describe_execute(snapshot: &Snapshot) -> String {
    let limits = snapshot.limits();
    let seconds = |span: crate::config::Span| span.0.as_secs_f64();
    let most = limits.max_timeout.unwrap_or(defaults::MAX_TIMEOUT);
    let timing = match limits.hand_off {
        Some(after) => format!("After {}s a call becomes a job.", seconds(after)),
        None => format!(
            "Timeout {}s, at most {}s.",
            seconds(limits.timeout.unwrap_or(defaults::TIMEOUT).min(most)),
            seconds(most)
        ),
    };
    let mut description = format!(
        "Run allowed programs. Give `line`, as in \"grep -rn foo src | head\", or an argv as `command`, where a lone operator \
         acts as one. No shell runs: quotes, | && || ; < > >> 2> 2>&1, <<'EOF', globs and cd work; $VAR, $(…) and loops do not. {timing}\n"
    );
    if !snapshot.allows_commands() {
        return description + "No commands are allowed yet. The owner sets ALLOW_COMMANDS, or runs `shellfence init`.";
    }
    let asking = fit(snapshot.offers(Decision::Ask), 350);
    let asking = if asking.is_empty() { asking } else { format!("\nAsks the user first: {asking}") };
    let room = MAX_DESCRIPTION_BYTES - description.len() - asking.len() - "Allowed: …".len();
    description += &format!("Allowed: {}", fit(snapshot.offers(Decision::Allow), room));
    description + &asking
}

/// Shortens the longest lists of subcommands first, so that every program is still named.
fn fit(mut offers: Vec<String>, room: usize) -> String {
    let mut size: usize = offers.iter().map(|offer| offer.len() + 2).sum();
    while size > room && size < 20 * room {
        let longest = offers.iter_mut().filter(|offer| offer.matches(", ").count() > 1).max_by_key(|offer| offer.len());
        let Some(offer) = longest else { break };
        let kept = offer.trim_end_matches(", …)").rsplit_once(", ").map_or("", |(kept, _)| kept);
        let shorter = format!("{kept}, …)");
        size = size + shorter.len() - offer.len();
        *offer = shorter;
    }
    text::clip(&text::list(offers), room).into()
}

pub fn instructions(snapshot: &Snapshot) -> String {
    let fence = match (snapshot.mode(), snapshot.is_read_only() && snapshot.templates.is_empty()) {
        (Mode::Off, _) => "",
        (_, true) => " A sandbox lets them read it and change nothing.",
        _ => {
            " A sandbox keeps them to it and a private /tmp, hides secrets, and opens only the network that the policy grants."
        }
    };
    format!(
        "Commands run in {} under its owner's policy.{fence} A refusal says what is allowed instead; \
         only the owner can change the policy.",
        snapshot.workspace.display()
    )
}

/// Without `$schema`, `$ref` or prose, which some clients reject and all of them pay for.
pub fn result_schema() -> Map<String, Value> {
    let strip = RecursiveTransform(|schema: &mut schemars::Schema| {
        ["description", "title", "format", "minimum", "default"].iter().for_each(|key| drop(schema.remove(*key)));
    });
    let settings = SchemaSettings::draft2020_12().for_serialize().with(|settings| {
        (settings.inline_subschemas, settings.meta_schema) = (true, None);
    });
    let schema = settings.with_transform(strip).into_generator().into_root_schema_for::<Reply>();
    schema.as_object().cloned().unwrap_or_default()
}
