//! Puts a question to the person behind a client: by elicitation, or by an `input_required` result.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Instant;

use rmcp::model::{
    CancelledNotificationParam, ClientResult, ElicitRequest, ElicitRequestParams, ElicitResult,
    ElicitationAction, ElicitationSchema, EnumSchema, ErrorData, InputRequest, InputRequiredResult,
    InputResponses, RequestId, ServerRequest,
};
use rmcp::service::PeerRequestOptions;
use rmcp::{Peer, RoleServer};

use crate::policy::Question;
use crate::service::{Approval, Identity};
use crate::sys::sync::Lock;

const MAX_OPEN_FORMS: usize = 1024;
const INPUT_KEY: &str = "approval";
const FIELD: &str = "decision";
const FIELD_HELP: &str = "once: run this call. session: also run later calls that match the same \
                          rule with the same grants, without asking, until the policy changes or \
                          the server ends. no: do not run it.";

/// It has a required field without a default, since some clients accept an empty form by
/// themselves.
fn form(message: &str) -> ElicitRequest {
    let choices = EnumSchema::builder(["once", "session", "no"].map(String::from).into());
    let choices = choices.title("Decision").description(FIELD_HELP).build();
    let schema = ElicitationSchema::builder().required_enum_schema(FIELD, choices);
    ElicitRequest::new(ElicitRequestParams::FormElicitationParams {
        meta: None,
        message: message.into(),
        requested_schema: schema.build_unchecked(),
    })
}

fn read_form(result: &ElicitResult) -> Approval {
    if result.action != ElicitationAction::Accept {
        return Approval::Declined;
    }
    let content = result.content.as_ref();
    match content.and_then(|content| content.get(FIELD)?.as_str()) {
        Some("once") => Approval::Once,
        Some("session") => Approval::Session,
        Some("no") => Approval::Declined,
        // No person can submit the form without choosing.
        _ => Approval::NobodyToAsk,
    }
}

/// An elicitation that has not been answered. Dropping it takes the form off the person's screen.
struct Unanswered {
    peer: Peer<RoleServer>,
    id: Option<RequestId>,
}

impl Drop for Unanswered {
    fn drop(&mut self) {
        let (Some(id), Ok(runtime)) = (self.id.take(), tokio::runtime::Handle::try_current())
        else {
            return;
        };
        let peer = self.peer.clone();
        let notice = CancelledNotificationParam::new(
            Some(id),
            Some("The call is no longer waiting.".into()),
        );
        // It fails only if the client has gone, and its screen with it.
        runtime.spawn(async move { peer.notify_cancelled(notice).await });
    }
}

pub async fn elicit(peer: &Peer<RoleServer>, question: &Question) -> Approval {
    let request = ServerRequest::ElicitRequest(form(&question.text));
    let Ok(handle) = peer
        .send_cancellable_request(request, PeerRequestOptions::no_options())
        .await
    else {
        return Approval::NobodyToAsk;
    };
    let mut unanswered = Unanswered {
        peer: peer.clone(),
        id: Some(handle.id.clone()),
    };
    let Ok(response) = tokio::time::timeout(Approval::LIFETIME, handle.await_response()).await
    else {
        return Approval::Expired;
    };
    unanswered.id = None;
    match response {
        Ok(ClientResult::ElicitResult(result)) => read_form(&result),
        _ => Approval::NobodyToAsk,
    }
}

pub fn input_required(question: &str, token: String) -> InputRequiredResult {
    let request = InputRequest::Elicitation(form(question));
    InputRequiredResult::new(Some([(INPUT_KEY.to_owned(), request)].into()), Some(token))
}

/// Forms that went out as `input_required`. The client holds only a random token for each, so
/// there is nothing to tamper with.
#[derive(Debug, Default)]
pub struct OpenForms(Mutex<HashMap<String, OpenForm>>);

#[derive(Debug)]
struct OpenForm {
    fingerprint: String,
    caller: Option<String>,
    sent: Instant,
}

/// A form that a client has sent back with its call.
#[derive(Debug)]
pub struct ReturnedForm {
    form: OpenForm,
    result: Option<ElicitResult>,
}

impl ReturnedForm {
    /// `None` if it came back without an answer.
    fn approval_for(&self, fingerprint: &str) -> Option<Approval> {
        if self.form.fingerprint != fingerprint || self.form.sent.elapsed() > Approval::LIFETIME {
            return Some(Approval::Expired);
        }
        self.result.as_ref().map(read_form)
    }
}

impl OpenForms {
    /// Spends the token, whatever comes of the call.
    pub fn take(
        &self,
        token: &str,
        responses: Option<InputResponses>,
        identity: &Identity,
    ) -> Result<ReturnedForm, ErrorData> {
        let mut open = self.0.locked();
        let is_theirs = open
            .get(token)
            .is_some_and(|form| form.caller == identity.name);
        let Some(form) = is_theirs.then(|| open.remove(token)).flatten() else {
            let why = "`requestState` is unknown, expired or already used. Make the call again \
                       without it.";
            return Err(ErrorData::invalid_params(why, None));
        };
        let answer = responses.and_then(|mut responses| responses.remove(INPUT_KEY));
        Ok(ReturnedForm {
            form,
            result: answer.and_then(|answer| serde_json::from_value(answer).ok()),
        })
    }

    pub fn resolve(
        &self,
        question: &Question,
        returned: Option<&ReturnedForm>,
        identity: &Identity,
    ) -> Approval {
        let fingerprint = question.fingerprint();
        returned
            .and_then(|form| form.approval_for(&fingerprint))
            .unwrap_or_else(|| {
                let form = OpenForm {
                    fingerprint,
                    caller: identity.name.clone(),
                    sent: Instant::now(),
                };
                Approval::Later(self.open(form))
            })
    }

    fn open(&self, form: OpenForm) -> String {
        let mut open = self.0.locked();
        if open.len() >= MAX_OPEN_FORMS {
            let oldest = open.values().map(|form| form.sent).min();
            open.retain(|_, form| Some(form.sent) != oldest);
        }
        let token = crate::sys::random_id();
        open.insert(token.clone(), form);
        token
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn result(json: Value) -> ElicitResult {
        serde_json::from_value(json).unwrap()
    }

    #[test]
    fn only_an_accepted_form_that_says_once_or_session_approves() {
        let answer =
            |action, content| read_form(&result(json!({ "action": action, "content": content })));
        assert_eq!(
            answer("accept", json!({ "decision": "once" })),
            Approval::Once
        );
        assert_eq!(
            answer("accept", json!({ "decision": "session" })),
            Approval::Session
        );
        assert_eq!(
            answer("decline", json!({ "decision": "once" })),
            Approval::Declined
        );
        assert_eq!(
            answer("accept", json!({ "decision": "no" })),
            Approval::Declined
        );
        for content in [json!(null), json!({}), json!({ "decision": true })] {
            assert_eq!(answer("accept", content), Approval::NobodyToAsk);
        }
    }

    #[test]
    fn a_yes_that_comes_too_late_or_for_another_call_approves_nothing() {
        let returned_after = |wait| ReturnedForm {
            form: OpenForm {
                fingerprint: "this".into(),
                caller: None,
                sent: Instant::now() - wait,
            },
            result: Some(result(
                json!({ "action": "accept", "content": { "decision": "once" } }),
            )),
        };
        assert_eq!(
            returned_after(Approval::LIFETIME / 2).approval_for("this"),
            Some(Approval::Once)
        );
        assert_eq!(
            returned_after(Approval::LIFETIME / 2).approval_for("other"),
            Some(Approval::Expired)
        );
        assert_eq!(
            returned_after(Approval::LIFETIME * 2).approval_for("this"),
            Some(Approval::Expired)
        );
    }
}
