//! Calls about earlier calls. They start nothing, so they have no plan.

use serde_json::{Map, Value};

use super::{Call, CallError, Caller, Response, Service};
use crate::model::{Outcome, Status, text};
use crate::policy::Snapshot;
use crate::reply::Reply;
use crate::sys::sync::blocking;
use crate::tools;
use crate::tools::job::JobTool;

impl Service {
    pub(super) async fn follow_up(
        &self,
        mut call: Call<'_, impl Caller>,
        arguments: Map<String, Value>,
    ) -> Response {
        let done = async {
            self.check_fit_to_serve(&call.snapshot)?;
            let arguments = tools::job::Arguments::decode(arguments)?;
            call.entry.record.argv = arguments.action.iter().map(text::name_of).collect();
            call.entry.record.job_id =
                (!arguments.id.is_empty()).then(|| text::clip(&arguments.id, 64).into());
            let tool = self.job_tool(call.caller, &call.snapshot);
            Ok(self
                .unless_stopped(call.caller, tool.call(arguments))
                .await??)
        };
        let done = done.await;
        self.answer(call, done)
    }

    pub(super) async fn file_changes(
        &self,
        mut call: Call<'_, impl Caller>,
        arguments: Map<String, Value>,
    ) -> Response {
        let done = async {
            self.check_fit_to_serve(&call.snapshot)?;
            let arguments = tools::file_changes::Arguments::decode(arguments)?;
            let words = [&arguments.action].into_iter().chain(&arguments.id);
            call.entry.record.argv = words.map(|word| text::clip(word, 64).into()).collect();
            let (snapshot, caller) = (call.snapshot.clone(), call.caller.identity().name.clone());
            let _turn = self
                .unless_stopped(call.caller, self.file_turn.lock())
                .await?;
            if arguments.action == "undo" {
                self.audit.start(call.entry.start_record())?;
            }
            Ok(blocking(move || arguments.run(&snapshot, caller)).await?)
        };
        let done = done.await;
        self.answer(call, done)
    }

    /// Gives a job with a terminal the time to show its first prompt.
    pub(super) async fn with_greeting(
        &self,
        started: Response,
        caller: &impl Caller,
        snapshot: &Snapshot,
    ) -> Response {
        let Response::Reply(Reply {
            job_id: Some(id), ..
        }) = &started
        else {
            return started;
        };
        match self
            .unless_stopped(caller, self.job_tool(caller, snapshot).greeting(id))
            .await
        {
            Ok(Ok(reply)) => Response::Reply(reply),
            _ => started,
        }
    }

    fn job_tool<'a>(&'a self, caller: &impl Caller, snapshot: &'a Snapshot) -> JobTool<'a> {
        let identity = caller.identity();
        JobTool {
            jobs: &self.jobs,
            owner: self.owner(identity),
            snapshot,
            backlog: self.backlog(&identity.name),
        }
    }

    fn answer(&self, call: Call<impl Caller>, done: Result<Reply, CallError>) -> Response {
        match done {
            Ok(reply) => {
                self.record_end(
                    call.entry,
                    &call.snapshot,
                    &Status::new(Outcome::Exited),
                    [0; 2],
                );
                Response::Reply(reply)
            }
            Err(error) => self.turn_away(call, error),
        }
    }
}
