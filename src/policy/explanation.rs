//! Puts a verdict into words: for the client, for the audit log, and as a rule to add.

use super::command::Reason;
use super::{CommandVerdict, Offer, Snapshot, describe_rule, guards};
use crate::config::{Decision, Rule};
use crate::model::paths::{file_name, program_name};
use crate::model::text::{self, quote};

/// A suggestion for one of these covers only the subcommand that was refused.
const WITH_SUBCOMMANDS: [&str; 10] = [
    "git", "cargo", "npm", "pnpm", "yarn", "go", "pip", "docker", "kubectl", "gh",
];
const HOW_TO_LIFT: &str = "The owner can permit it with `commands.allow_code` \
                           (MCP_SHELL_ALLOW_CODE), or `runs_code` on a rule";
const MAX_LIST_BYTES: usize = 400;
const MAX_FORMS_BYTES: usize = 120;
/// Among many programs, one's subcommands must not crowd out the others.
const MAX_OFFER_BYTES: usize = 60;

/// A rule that would allow a command.
pub struct SuggestedRule {
    pub command: Vec<String>,
    pub needs_runs_code: bool,
}

impl Snapshot {
    pub fn matching_rules<'a>(
        &'a self,
        verdict: &'a CommandVerdict,
    ) -> impl Iterator<Item = &'a Rule> {
        verdict
            .matching
            .accepted
            .iter()
            .map(|id| &self.rules()[*id])
    }

    /// The deciding rule in a few words.
    pub(super) fn deciding_rule(&self, verdict: &CommandVerdict) -> String {
        match &verdict.reason {
            Reason::Rule(id) => {
                let rule = &self.rules()[*id];
                format!(
                    "{} {} ({})",
                    rule.decision.name(),
                    describe_rule(rule),
                    rule.origin.layer()
                )
            }
            Reason::Pattern(pattern) => format!("allow /{pattern}/"),
            Reason::NoMatch if verdict.decision == Decision::Deny => "no match".into(),
            Reason::NoMatch => format!("{} unlisted", verdict.decision.name()),
            Reason::Grants => "ask for grants in a script".into(),
            Reason::NoUndo(id) => {
                format!("ask without undo ({})", self.rules()[*id].origin.layer())
            }
            Reason::Download => "ask to clone a submodule".into(),
            Reason::Guard(_) => "guard".into(),
            Reason::WritableProgram(_) => "writable program".into(),
            Reason::UnacceptedVersion => "untrusted version of the policy".into(),
        }
    }

    /// As `explain`, but it names the subcommand where that is what no rule allows.
    pub fn explain_command(&self, argv: &[String], verdict: &CommandVerdict) -> String {
        let forms = self.forms_of_program("Allowed", &verdict.word);
        let is_near = |word: &&String| looks_like_subcommand(word) && word.len() <= MAX_OFFER_BYTES;
        let has_subcommands = |rule: &Rule| {
            rule.command.len() > 1 && rule.command[0].as_slice().contains(&verdict.word)
        };
        match argv[1..].iter().find(is_near) {
            Some(subcommand)
                if verdict.is_unlisted()
                    && verdict.decision == Decision::Deny
                    && self.rules().iter().any(has_subcommands) =>
            {
                format!(
                    "Command not allowed: {}.{forms}",
                    quote(format!("{} {subcommand}", verdict.word))
                )
            }
            _ => self.explain(verdict),
        }
    }

    /// The cause of a verdict and, for a refusal, the way forward.
    pub fn explain(&self, verdict: &CommandVerdict) -> String {
        let word = quote(&verdict.word);
        match &verdict.reason {
            Reason::Rule(id) => self.explain_rule(&self.rules()[*id], &verdict.word),
            Reason::Pattern(pattern) => format!("Allowed by the pattern `{pattern}`."),
            Reason::Grants => format!("Approval is required, since {word} has grants of its own."),
            Reason::NoMatch if verdict.decision == Decision::Allow => {
                "Allowed by `commands.unlisted`.".into()
            }
            Reason::NoMatch if verdict.decision == Decision::Ask => {
                format!(
                    "Approval is required for {word}, which no rule matches (`commands.unlisted`)."
                )
            }
            Reason::NoUndo(id) => format!(
                "Approval is required, since this may discard work, and nothing can be undone here ({}).",
                self.rules()[*id].origin
            ),
            Reason::NoMatch if !self.allows_commands() => {
                "No commands are allowed. Set ALLOW_COMMANDS=ls,cat or run `shellfence init`."
                    .into()
            }
            Reason::NoMatch if verdict.word == "timeout" => {
                format!("Command not allowed: {word}. Leave it out, and set the call's `timeout`.")
            }
            Reason::NoMatch => format!(
                "Command not allowed: {word}.{}",
                self.alternatives(&verdict.word)
            ),
            Reason::Download => "Approval is required, since a submodule must be cloned.".into(),
            Reason::Guard(why) => format!("Refused by a built-in guard: {why}. {HOW_TO_LIFT}."),
            Reason::WritableProgram(path) => format!(
                "{word} is {}, which commands can rewrite. {HOW_TO_LIFT}, or by naming that path \
                 in the policy.",
                quote(path)
            ),
            Reason::UnacceptedVersion => {
                format!("The latest version of the policy restricts {word}.")
            }
        }
    }

    fn explain_rule(&self, rule: &Rule, word: &str) -> String {
        let verb = match rule.decision {
            Decision::Allow => "Allowed",
            Decision::Ask => "Approval is required",
            Decision::Deny => "Denied",
        };
        let mut text = format!(
            "{verb} by the rule `{}` ({}).",
            describe_rule(rule),
            rule.origin
        );
        if let Some(reason) = &rule.reason {
            text += &format!(" {reason}");
        }
        if rule.decision == Decision::Deny && self.unlisted() == Decision::Deny {
            text += &self.forms_of_program("Otherwise allowed", word);
        }
        text
    }

    /// The other forms of this program that may run or, if there is none, the other programs.
    fn alternatives(&self, word: &str) -> String {
        let mut text = self.forms_of_program("Allowed", word);
        if text.is_empty() {
            text = list_offers("Allowed", MAX_OFFER_BYTES, |decision| self.offers(decision));
        }
        if word.contains('/') {
            text += " A name covers only the program on the PATH; the policy must name any other \
                     by its path.";
        }
        text
    }

    fn forms_of_program(&self, label: &str, word: &str) -> String {
        let name = Some(program_name(word));
        list_offers(label, MAX_FORMS_BYTES, |decision| {
            self.accepted.rules.offers(decision, name)
        })
    }

    /// `None` if `argv` is allowed already, or if the owner denied it on purpose.
    pub fn suggest_rule(&self, argv: &[String]) -> Option<SuggestedRule> {
        let (program, words) = argv.split_first()?;
        if program.is_empty() || program.contains([' ', '=']) {
            return None;
        }
        let verdict = self.judge_command(argv, &self.workspace);
        if verdict.decision == Decision::Allow
            || !matches!(verdict.reason, Reason::NoMatch | Reason::Guard(_))
        {
            return None;
        }
        let names_subcommand =
            |rule: &Rule| rule.command.len() > 1 && rule.command[0].as_slice().contains(program);
        let mut command = vec![program.clone()];
        if WITH_SUBCOMMANDS.contains(&program.as_str()) || self.rules().iter().any(names_subcommand)
        {
            let subcommand = words.iter().find(|word| looks_like_subcommand(word));
            // The rule would otherwise allow all of the program.
            if subcommand.is_none() && words.iter().any(|word| word.starts_with('[')) {
                return None;
            }
            command.extend(subcommand.cloned());
        }
        let needs_runs_code = guards::objection(&file_name(program.as_ref()), words).is_some();
        Some(SuggestedRule {
            command,
            needs_runs_code,
        })
    }
}

fn looks_like_subcommand(word: &str) -> bool {
    word.starts_with(char::is_alphabetic) && word.chars().all(|c| c.is_alphanumeric() || c == '-')
}

/// A sentence on what is allowed, and one on what asks. Each has a space before it.
fn list_offers(label: &str, offer_bytes: usize, offers: impl Fn(Decision) -> Vec<Offer>) -> String {
    let mut sentences = String::new();
    for (label, decision) in [(label, Decision::Allow), ("With approval", Decision::Ask)] {
        let shorten = |offer: &Offer| text::clip(&offer.to_string(), offer_bytes).into_owned();
        let listed = text::list(offers(decision).iter().map(shorten));
        if !listed.is_empty() {
            sentences += &format!(" {label}: {}.", text::clip(&listed, MAX_LIST_BYTES));
        }
    }
    sentences
}
