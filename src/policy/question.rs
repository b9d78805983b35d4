//! A call that runs only if a person agrees, and what that person is shown.

use indexmap::IndexSet;

use super::command::RuleIds;
use super::settings::Extras;
use super::{Permit, Refusal};
use crate::model::plan::{GrantRequest, Plan};
use crate::model::{Registries, Remote, text};

/// Nobody can check more than this in a dialog, and a shortened command would hide its end.
const MAX_TEXT_BYTES: usize = 16 << 10;

#[derive(Debug)]
pub struct Question {
    pub text: String,
    /// Why the policy asks.
    pub reasons: String,
    scopes: Vec<ApprovalScope>,
    permit: Permit,
}

/// Equal for two commands that one snapshot asks about by the same rules, with the same grants.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ApprovalScope {
    Command {
        asking: RuleIds,
        granting: RuleIds,
    },
    /// A program that no rule matches, by its name.
    Unlisted(String),
    /// With the programs that they are for.
    Requests(Vec<GrantRequest>, Vec<String>),
    /// A script with extra grants, by its digest.
    Script(String),
    Remote(Remote),
    Tool(String),
}

impl Question {
    pub(super) fn new(
        permit: Permit,
        scopes: Vec<ApprovalScope>,
        reasons: Vec<String>,
        extras: &[Extras],
    ) -> Result<Self, Refusal> {
        let text = compose(&permit, &reasons, extras);
        if text.len() > MAX_TEXT_BYTES {
            return Err(Refusal::TooLongToAsk);
        }
        Ok(Self {
            text,
            reasons: reasons.join(" "),
            scopes,
            permit,
        })
    }

    /// Differs between any two calls that would not do the same thing.
    pub fn fingerprint(&self) -> String {
        let mut plan = self.permit.plan.clone();
        // Formatting would take a hundred times as long as hashing.
        let stdin = plan.stdin.take().map(text::sha256);
        text::sha256(format!("{plan:?} {stdin:?} {:?}", self.permit.executables))
    }

    /// An approval for the session must cover them all.
    pub fn scopes(&self) -> &[ApprovalScope] {
        &self.scopes
    }

    pub fn deciding_rule(&self) -> &str {
        self.permit.deciding_rule()
    }

    pub fn plan(&self) -> &Plan {
        &self.permit.plan
    }

    pub fn approve(self) -> Permit {
        self.permit
    }
}

/// The remotes that it talks to, and the registries that it is logged in to.
fn destinations(permit: &Permit) -> IndexSet<String> {
    let mut lines = IndexSet::new();
    for profile in permit.contexts().map(|context| &context.profile) {
        for Remote {
            url, is_for_push, ..
        } in &profile.remotes
        {
            let verb = if *is_for_push {
                "Pushes to"
            } else {
                "Fetches from"
            };
            lines.insert(format!("{verb}: {url}"));
        }
        let logins = profile
            .network
            .credentials
            .iter()
            .filter(|each| Registries::named(&each.name).is_some());
        lines.extend(
            logins
                .flat_map(|login| &login.hosts)
                .map(|host| format!("Downloads with your login from: {host}")),
        );
    }
    lines
}

fn compose(permit: &Permit, reasons: &[String], extras: &[Extras]) -> String {
    let plan = &permit.plan;
    let mut lines = vec!["Run this command?".into(), String::new()];
    match plan.stages().find_map(|stage| stage.script.as_ref()) {
        // Each of its lines is marked, so that none can pass for a part of the question.
        Some(script) => {
            lines.push("Script, which runs as a whole with any extra grants:".into());
            lines.extend(
                script
                    .trim_end_matches('\n')
                    .split('\n')
                    .map(|line| format!("  | {line}")),
            );
        }
        None => lines.push(format!("Command: {}", show_plan(plan))),
    }
    lines.push(format!("Folder: {}", plan.directory.display()));
    lines.extend(destinations(permit));
    lines.extend(reasons.iter().map(|reason| format!("Why: {reason}")));
    let grants: IndexSet<_> = extras.iter().flat_map(Extras::grants).collect();
    let grants = if grants.is_empty() {
        "none".into()
    } else {
        text::list(grants)
    };
    lines.push(format!("Extra grants: {grants}"));
    if let Some(stdin) = &plan.stdin {
        lines.push(format!(
            "Input: {}",
            show_input(&String::from_utf8_lossy(stdin))
        ));
    }
    if plan.keep_stdin {
        lines.push("Input: stays open, so the client can send more".into());
    }
    if plan.background {
        lines.push("It keeps running in the background.".into());
    }
    let lines: Vec<_> = lines.iter().map(|line| text::visible(line)).collect();
    lines.join("\n")
}

fn show_input(input: &str) -> String {
    format!("{} bytes: {:?}", input.len(), text::clip(input, 1000))
}

/// Words are quoted and operators are not, so that neither can pass for the other.
fn show_plan(plan: &Plan) -> String {
    plan.render(
        |word| text::show_argv(&[word.into()]),
        |input| format!("({})", show_input(input)),
    )
    .join(" ")
}
