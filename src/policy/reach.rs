//! Adds the owner's registries and a git command's remotes to a stage's context.

use std::sync::Arc;

use super::stage::JudgedStage;
use super::{Context, Snapshot};
use crate::config::Decision;
use crate::model::Mode;

impl Snapshot {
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
