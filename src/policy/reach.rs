//! Adds the owner's registries and a git command's remotes to a stage's context.

use std::path::Path;
use std::sync::Arc;

use super::command::Reason;

use super::stage::JudgedStage;
use super::{CommandVerdict, Context, Snapshot};
use crate::config::Decision;
use crate::model::Mode;

impl Snapshot {
    /// No rule can tell whether `git submodule` has anything to download.
    pub(super) fn ask_before_cloning(
        &self,
        verdict: &mut CommandVerdict,
        argv: &[String],
        directory: &Path,
    ) {
        let profile = &verdict.context.profile;
        let is_offline = profile.mode != Mode::Off && profile.network.is_closed();
        if verdict.is_git
            && verdict.decision == Decision::Allow
            && is_offline
            && argv.iter().any(|word| word == "submodule")
        {
            let reach = self.facts.remotes(
                &argv[1..],
                directory,
                &self.workspace,
                &profile.writable_by_any,
            );
            if reach.lacks_submodule && !reach.remotes.is_empty() {
                (verdict.decision, verdict.reason) = (Decision::Ask, Reason::Download);
            }
        }
    }

    pub(super) fn with_reach(&self, context: Arc<Context>, stage: &JudgedStage) -> Arc<Context> {
        let writable = &context.profile.writable_by_any;
        let registries = context
            .profile
            .registries
            .iter()
            .filter(|_| context.profile.mode != Mode::Off);
        let of_registries =
            registries.map(|kind| self.facts.registries(*kind, &self.workspace, writable));
        // A command can change a remote, so only an address that a person has seen gets a login.
        let asking = stage
            .commands()
            .filter(|command| command.verdict.is_git && command.verdict.decision == Decision::Ask);
        let of_remotes = asking.map(|command| {
            self.facts.remotes(
                &command.argv[1..],
                &command.directory,
                &self.workspace,
                writable,
            )
        });
        let all: Vec<_> = of_registries.chain(of_remotes).collect();
        if all.is_empty() {
            return context;
        }
        let mut context = Context::clone(&context);
        let profile = Arc::make_mut(&mut context.profile);
        for reach in all {
            profile.network.add(reach.network);
            profile.remotes.extend(reach.remotes);
            profile.implied_read.extend(reach.read);
            context.env.extend(
                reach
                    .variables
                    .into_iter()
                    .map(|(name, value)| (name.into(), value.into())),
            );
        }
        if let Some(home) = profile
            .home
            .as_mut()
            .filter(|_| !profile.remotes.is_empty() && profile.registries.is_empty())
        {
            home.grants.push("git's remotes".into());
        }
        context.into()
    }
}
