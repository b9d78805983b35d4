//! Gets a person's approval, and remembers one that was given for the session.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::{Call, CallError, Caller, Identity, Service};
use crate::audit::{ApprovalRecord, ApprovalScopeRecord};
use crate::policy::{ApprovalScope, Permit, Question, Snapshot, Verdict};
use crate::sys::sync::Lock;

/// What came of putting a question to a caller.
#[derive(Debug, PartialEq)]
pub enum Approval {
    Once,
    /// For this caller's later calls under the same rule and grants too, until the policy changes.
    Session,
    Declined,
    Expired,
    NobodyToAsk,
    /// The answer will come with another call that carries this token.
    Later(String),
}

impl Approval {
    /// How long a question stays open.
    pub const LIFETIME: Duration = Duration::from_mins(5);
}

#[derive(Debug, Default)]
pub struct SessionApprovals(Mutex<Remembered>);

#[derive(Debug, Default)]
struct Remembered {
    /// A scope means something only in the snapshot that made it, and every reload makes another.
    snapshot: Weak<Snapshot>,
    /// Each with the caller's name.
    scopes: HashSet<(Option<String>, ApprovalScope)>,
}

impl Remembered {
    fn is_for(&self, snapshot: &Arc<Snapshot>) -> bool {
        self.snapshot.as_ptr() == Arc::as_ptr(snapshot)
    }
}

impl SessionApprovals {
    fn covers(&self, snapshot: &Arc<Snapshot>, caller: &Identity, question: &Question) -> bool {
        let remembered = self.0.locked();
        let is_approved = |scope: &ApprovalScope| {
            remembered
                .scopes
                .contains(&(caller.name.clone(), scope.clone()))
        };
        remembered.is_for(snapshot) && question.scopes().iter().all(is_approved)
    }

    fn remember(&self, snapshot: &Arc<Snapshot>, caller: &Identity, question: &Question) {
        let mut remembered = self.0.locked();
        if !remembered.is_for(snapshot) {
            *remembered = Remembered {
                snapshot: Arc::downgrade(snapshot),
                scopes: HashSet::new(),
            };
        }
        remembered.scopes.extend(
            question
                .scopes()
                .iter()
                .map(|scope| (caller.name.clone(), scope.clone())),
        );
    }
}

impl Service {
    pub(super) async fn approve(
        &self,
        call: &mut Call<'_, impl Caller>,
        question: Question,
    ) -> Result<Permit, CallError> {
        let identity = call.caller.identity();
        call.entry.record.rule = Some(question.deciding_rule().into());
        // A person's no to this very call outweighs their yes to another.
        if !call.caller.brings_answer()
            && self
                .session_approvals
                .covers(&call.snapshot, identity, &question)
        {
            call.note_approved(ApprovalScopeRecord::Remembered);
            return Ok(question.approve());
        }
        let approval = self
            .unless_stopped(call.caller, call.caller.ask(&question))
            .await?;
        let is_for_session = approval == Approval::Session;
        call.note_approval(approval, &question)?;

        // The person took their time, and the policy may have changed meanwhile.
        let asked_under = std::mem::replace(&mut call.snapshot, self.policy.current());
        call.entry.record.policy_hash = call.snapshot.hash.clone();
        match call.judge(question.plan().clone()).await? {
            Verdict::Allow(permit) => Ok(permit),
            Verdict::Ask(again) if again.fingerprint() == question.fingerprint() => {
                if is_for_session && Arc::ptr_eq(&asked_under, &call.snapshot) {
                    self.session_approvals
                        .remember(&call.snapshot, identity, &again);
                }
                Ok(again.approve())
            }
            Verdict::Ask(_) => Err(CallError::PolicyChanged),
            Verdict::Deny(refusal) => Err(refusal.into()),
        }
    }
}

impl<C> Call<'_, C> {
    fn note_approved(&mut self, scope: ApprovalScopeRecord) {
        self.entry.record.approval = Some(ApprovalRecord::Approved);
        self.entry.record.approval_scope = Some(scope);
    }

    /// Fails unless the answer is yes.
    fn note_approval(&mut self, approval: Approval, question: &Question) -> Result<(), CallError> {
        let (record, error) = match approval {
            Approval::Once | Approval::Session => {
                let is_once = approval == Approval::Once;
                self.note_approved(if is_once {
                    ApprovalScopeRecord::Once
                } else {
                    ApprovalScopeRecord::Session
                });
                return Ok(());
            }
            Approval::Declined => (ApprovalRecord::Declined, CallError::Declined),
            Approval::Expired => (ApprovalRecord::Expired, CallError::ApprovalExpired),
            Approval::NobodyToAsk => (
                ApprovalRecord::Unavailable,
                CallError::NobodyToAsk {
                    reasons: question.reasons.clone(),
                },
            ),
            Approval::Later(token) => (
                ApprovalRecord::Asked,
                CallError::AwaitsAnswer {
                    text: question.text.clone(),
                    token,
                },
            ),
        };
        self.entry.record.approval = Some(record);
        Err(error)
    }
}
