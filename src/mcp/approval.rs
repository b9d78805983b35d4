//! Puts a question to the person behind a client: by elicitation, or by an `input_required` result.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Instant;

use rmcp::model::{
    ElicitRequest, ElicitRequestParams, ElicitResult, ElicitationAction, ElicitationSchema, ErrorData, InputRequest,
    InputRequiredResult, InputResponses,
};
use rmcp::service::ServiceError;
use rmcp::{Peer, RoleServer};

use crate::policy::Pending;
use crate::service::{Approval, Identity};
use crate::sync::Lock;

const MAX_OPEN_QUESTIONS: usize = 1024;
const INPUT_KEY: &str = "approval";

/// Questions that wait for an answer. The client holds only a random token, so there is nothing to tamper with.
#[derive(Debug, Default)]
pub struct Questions(Mutex<HashMap<String, Question>>);

#[derive(Debug)]
struct Question {
    fingerprint: String,
    caller: Option<String>,
    asked: Instant,
}

/// A client's answer to an earlier question.
#[derive(Debug)]
pub struct Response {
    question: Question,
    result: Option<ElicitResult>,
}

/// It has no fields: accepting is yes, and anything else is no.
fn form(message: &str) -> ElicitRequestParams {
    ElicitRequestParams::FormElicitationParams {
        meta: None,
        message: message.into(),
        requested_schema: ElicitationSchema::new(Default::default()),
    }
}

fn verdict(result: &ElicitResult) -> Approval {
    if result.action == ElicitationAction::Accept { Approval::Granted } else { Approval::Declined }
}

pub async fn elicit(peer: &Peer<RoleServer>, pending: &Pending) -> Approval {
    match peer.create_elicitation_with_timeout(form(&pending.question), Some(Approval::LIFETIME)).await {
        Ok(result) => verdict(&result),
        Err(ServiceError::Timeout { .. }) => Approval::Expired,
        Err(_) => Approval::Nobody,
    }
}

pub fn input_required(question: &str, token: String) -> InputRequiredResult {
    let request = InputRequest::Elicitation(ElicitRequest::new(form(question)));
    InputRequiredResult::new(Some([(INPUT_KEY.to_owned(), request)].into()), Some(token))
}

impl Questions {
    /// Spends the token, whatever comes of the call.
    pub fn take(
        &self,
        token: &str,
        responses: Option<InputResponses>,
        identity: &Identity,
    ) -> Result<Response, ErrorData> {
        let mut open = self.0.locked();
        let is_theirs = open.get(token).is_some_and(|question| question.caller == identity.name);
        let question = is_theirs.then(|| open.remove(token)).flatten().ok_or_else(|| {
            ErrorData::invalid_params(
                "`requestState` is unknown, expired or already used. Make the call again without it.",
                None,
            )
        })?;
        let result = responses.and_then(|mut responses| serde_json::from_value(responses.remove(INPUT_KEY)?).ok());
        Ok(Response { question, result })
    }

    pub fn resolve(&self, pending: &Pending, response: Option<&Response>, identity: &Identity) -> Approval {
        let fingerprint = pending.fingerprint();
        match response {
            Some(Response { question, .. })
                if question.fingerprint != fingerprint || question.asked.elapsed() > Approval::LIFETIME =>
            {
                Approval::Expired
            }
            Some(Response { result: Some(result), .. }) => verdict(result),
            _ => Approval::Later(self.open(Question {
                fingerprint,
                caller: identity.name.clone(),
                asked: Instant::now(),
            })),
        }
    }

    fn open(&self, question: Question) -> String {
        let mut open = self.0.locked();
        if open.len() >= MAX_OPEN_QUESTIONS {
            let oldest = open.values().map(|question| question.asked).min();
            open.retain(|_, question| Some(question.asked) != oldest);
        }
        let token = crate::text::random_id();
        open.insert(token.clone(), question);
        token
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Layer, Sources};
    use crate::plan::Plan;
    use crate::policy::{Snapshot, Verdict};

    #[test]
    fn a_yes_that_comes_too_late_approves_nothing() {
        let rules = r#"[{ command = ["true"], decision = "ask" }]"#.parse().unwrap();
        let sources =
            Sources::new("/var".into(), None, vec![Layer::setting("test", "rules", rules, "/".as_ref()).unwrap()]);
        let snapshot = Snapshot::compile(sources.load_text(None).unwrap(), &sources).unwrap();
        let Verdict::Ask(pending) = snapshot.judge(Plan::single(vec!["true".into()], "/var".into())) else { panic!() };
        let answer_after = |wait| {
            let question = Question { fingerprint: pending.fingerprint(), caller: None, asked: Instant::now() - wait };
            let response = Response { question, result: Some(ElicitResult::new(ElicitationAction::Accept)) };
            Questions::default().resolve(&pending, Some(&response), &Identity { client: String::new(), name: None })
        };
        assert!(matches!(answer_after(Approval::LIFETIME / 2), Approval::Granted));
        assert!(matches!(answer_after(Approval::LIFETIME * 2), Approval::Expired));
    }
}
