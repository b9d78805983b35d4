//! Answers MCP requests from the service.

use std::sync::Arc;
use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CancelTaskParams, CreateTaskResult, DetailedTask,
    ErrorData, GetTaskParams, GetTaskResult, Implementation, ListToolsResult,
    PaginatedRequestParams, ProgressNotificationParam, ProgressToken, ProtocolVersion,
    ServerCapabilities, ServerConfig, SubscriptionFilter, UpdateTaskParams,
};
use rmcp::service::{NotificationContext, RequestContext, SubscriptionContext};
use rmcp::{Peer, RoleServer, ServerHandler};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::approval::{self, OpenForms, ReturnedForm};
use super::http::TokenName;
use super::{SMALL_REPLY_BYTES, results};
use crate::jobs::{JobError, JobHandle};
use crate::policy::{Question, Snapshot};
use crate::reply::Reply;
use crate::service::{Approval, Caller, Identity, Response, Service};
use crate::tools;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
/// A reply that rmcp has not passed to the transport by then never will be.
const HAND_OVER_LIMIT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Handler {
    service: Arc<Service>,
    forms: Arc<OpenForms>,
    /// Ends subscriptions, which would otherwise hold up a clean exit.
    closing: CancellationToken,
}

struct Client<'a> {
    handler: &'a Handler,
    context: &'a RequestContext<RoleServer>,
    identity: Identity,
    returned_form: Option<ReturnedForm>,
}

fn identity(context: &RequestContext<RoleServer>) -> Identity {
    let client = context
        .client_info()
        .map(|info| format!("{} {}", info.name, info.version))
        .unwrap_or_default();
    let token = context
        .extensions
        .get::<hyper::http::request::Parts>()
        .and_then(|http| http.extensions.get::<TokenName>());
    Identity {
        client,
        name: token.map(|token| token.0.clone()),
    }
}

impl Client<'_> {
    fn is_stateless(&self) -> bool {
        self.context
            .protocol_version()
            .is_some_and(|version| version >= ProtocolVersion::V_2026_07_28)
    }
}

impl Caller for Client<'_> {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn cancellation(&self) -> &CancellationToken {
        &self.context.ct
    }

    async fn ask(&self, question: &Question) -> Approval {
        let elicitation = self
            .context
            .client_capabilities()
            .and_then(|capabilities| capabilities.elicitation);
        if !elicitation.is_some_and(|modes| modes.supports_form()) {
            Approval::NobodyToAsk
        } else if self.is_stateless() {
            self.handler
                .forms
                .resolve(question, self.returned_form.as_ref(), &self.identity)
        } else {
            approval::elicit(&self.context.peer, question).await
        }
    }

    fn brings_answer(&self) -> bool {
        self.returned_form.is_some()
    }

    /// Some clients declare the extension in an older handshake, and then take a task for an empty
    /// success.
    fn takes_tasks(&self) -> bool {
        self.is_stateless()
            && self
                .context
                .client_capabilities()
                .is_some_and(|capabilities| capabilities.supports_tasks())
    }
}

/// Yields each time that a reload changes the list of tools.
struct ToolChanges {
    service: Arc<Service>,
    reloads: tokio::sync::watch::Receiver<()>,
    seen: Arc<Snapshot>,
}

impl ToolChanges {
    fn new(service: &Arc<Service>) -> Self {
        Self {
            service: service.clone(),
            reloads: service.policy.changes(),
            seen: service.policy.current(),
        }
    }

    async fn next(&mut self) {
        while self.reloads.changed().await.is_ok() {
            let before = std::mem::replace(&mut self.seen, self.service.policy.current());
            if tools::listings(&before) != tools::listings(&self.seen) {
                return;
            }
        }
        std::future::pending().await
    }
}

/// On its own task, since sending waits for the client and the call must not.
fn report_progress(peer: Peer<RoleServer>, token: ProgressToken) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(async move {
        let started = std::time::Instant::now();
        loop {
            tokio::time::sleep(PROGRESS_INTERVAL).await;
            let seconds = started.elapsed().as_secs();
            let mut progress = ProgressNotificationParam::new(token.clone(), seconds as f64);
            progress.message = Some(format!("Running for {seconds}s"));
            let _ = peer.notify_progress(progress).await;
        }
    }))
}

impl Handler {
    pub fn new(service: Arc<Service>, closing: CancellationToken) -> Self {
        Self {
            service,
            forms: Arc::default(),
            closing,
        }
    }

    async fn find_task(
        &self,
        id: &str,
        context: &RequestContext<RoleServer>,
    ) -> Result<JobHandle, ErrorData> {
        let owner = self.service.owner(&identity(context));
        self.service
            .jobs
            .find(id, &owner, &self.service.policy.current())
            .await
            .map_err(task_error)
    }

    /// Counts a reply as unread until the transport has it, which then counts it by itself.
    /// rmcp cancels a request's token as it hands the reply over.
    fn charge_on_the_way(&self, reply: &Reply, context: &RequestContext<RoleServer>) {
        if reply.max_wire_bytes() > SMALL_REPLY_BYTES {
            let charge = self
                .service
                .backlog(&identity(context).name)
                .charge(reply.max_wire_bytes());
            let handed_over = context.ct.clone().cancelled_owned();
            tokio::spawn(async move {
                let _ = tokio::time::timeout(HAND_OVER_LIMIT, handed_over).await;
                drop(charge);
            });
        }
    }
}

fn task_error(error: JobError) -> ErrorData {
    match error {
        JobError::Unknown(_) => {
            ErrorData::invalid_params("unknown task; it may have expired", None)
        }
        other => ErrorData::internal_error(other.to_string(), None),
    }
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        // Tasks are always declared, since a reload can add a tool that uses them.
        let capabilities = ServerCapabilities::builder()
            .enable_tools()
            .enable_tool_list_changed()
            .enable_tasks()
            .build();
        ServerConfig::new(capabilities)
            .with_server_info(Implementation::new(
                env!("CARGO_PKG_NAME"),
                env!("CARGO_PKG_VERSION"),
            ))
            .with_instructions(tools::instructions(&self.service.policy.current()))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let listings = tools::listings(&self.service.policy.current());
        Ok(ListToolsResult::with_all_items(
            listings.into_iter().map(results::tool).collect(),
        ))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let identity = identity(&context);
        let take = |token: String| self.forms.take(&token, request.input_responses, &identity);
        let returned_form = request.request_state.map(take).transpose()?;
        let client = Client {
            handler: self,
            context: &context,
            identity,
            returned_form,
        };
        let _progress = context
            .meta
            .get_progress_token()
            .map(|token| report_progress(context.peer.clone(), token));
        let is_file_tool = tools::is_file_tool(&self.service.policy.current(), &request.name);
        let is_template = ![crate::model::EXECUTE, crate::model::JOB].contains(&&*request.name);
        match self
            .service
            .call(
                &request.name,
                request.arguments.unwrap_or_default(),
                &client,
            )
            .await
        {
            Response::Reply(reply) | Response::Raw(reply, _) => {
                self.charge_on_the_way(&reply, &context);
                Ok(match is_file_tool {
                    true => results::file_result(&reply).into(),
                    false => results::result(reply, is_template).into(),
                })
            }
            Response::Task(job) => Ok(CreateTaskResult::new(results::task(&job)).into()),
            Response::Question { text, token } => Ok(approval::input_required(&text, token).into()),
            Response::UnknownTool(error) => Err(ErrorData::invalid_params(error.to_string(), None)),
        }
    }

    async fn get_task(
        &self,
        request: GetTaskParams,
        context: RequestContext<RoleServer>,
    ) -> Result<GetTaskResult, ErrorData> {
        let handle = self.find_task(&request.task_id, &context).await?;
        let task = results::task(&handle.job);
        let payload = match results::payload_without_result(&handle.job) {
            Some(payload) => payload,
            None => {
                let backlog = self.service.backlog(&identity(&context).name);
                let has_reply_limit = handle.job.reply_limit.is_some();
                let reply = tools::job::result_of(handle, &backlog)
                    .await
                    .map_err(task_error)?;
                self.charge_on_the_way(&reply, &context);
                results::completed(reply, has_reply_limit)
            }
        };
        Ok(GetTaskResult::new(DetailedTask::new(task, payload)))
    }

    /// Approval comes before a task exists, so a task never waits for input and there is nothing to
    /// apply.
    async fn update_task(
        &self,
        request: UpdateTaskParams,
        context: RequestContext<RoleServer>,
    ) -> Result<(), ErrorData> {
        self.find_task(&request.task_id, &context).await.map(drop)
    }

    async fn cancel_task(
        &self,
        request: CancelTaskParams,
        context: RequestContext<RoleServer>,
    ) -> Result<(), ErrorData> {
        let mut handle = self.find_task(&request.task_id, &context).await?;
        handle.stop().await.map_err(task_error)
    }

    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        let mut changes = ToolChanges::new(&self.service);
        // The peer is looked at now and then, so that this ends with an HTTP session.
        let watch = async move {
            while !context.peer.is_transport_closed() {
                if tokio::time::timeout(Duration::from_mins(1), changes.next())
                    .await
                    .is_ok()
                {
                    let _ = context.peer.notify_tool_list_changed().await;
                }
            }
        };
        tokio::spawn(self.closing.clone().run_until_cancelled_owned(watch));
    }

    fn accepted_subscription_filter(
        &self,
        requested: &SubscriptionFilter,
    ) -> Option<SubscriptionFilter> {
        Some(requested.clone())
    }

    async fn listen(&self, context: SubscriptionContext) -> Result<(), ErrorData> {
        let mut changes = ToolChanges::new(&self.service);
        loop {
            tokio::select! {
                () = changes.next() => drop(context.sink().notify_tool_list_changed().await),
                () = context.cancelled() => return Ok(()),
                () = self.closing.cancelled() => return Ok(()),
            }
        }
    }
}
