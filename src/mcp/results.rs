//! Turns the service's answers into MCP's types.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use rmcp::model::{
    CallToolResult, ContentBlock, ErrorData, JsonObject, Task, TaskPayload, TaskStatus, Tool,
    ToolAnnotations,
};
use serde_json::Value;

use crate::config::MAX_SAFE_INTEGER;
use crate::jobs::Job;
use crate::model::{FileTask, Outcome};
use crate::reply::Reply;
use crate::tools::{self, Listing};

const DEFAULT_POLL_INTERVAL_MS: i64 = 500;

pub fn tool(listing: Listing) -> Tool {
    static RESULT_SCHEMA: LazyLock<Arc<JsonObject>> =
        LazyLock::new(|| tools::result_schema().into());
    let mut tool = Tool::new(listing.name, listing.description, listing.input_schema);
    tool.output_schema = (!listing.is_file_tool).then(|| RESULT_SCHEMA.clone());
    tool.annotations = listing.annotations.map(|hints| {
        ToolAnnotations::from_raw(
            hints.title,
            hints.read_only_hint,
            hints.destructive_hint,
            hints.idempotent_hint,
            hints.open_world_hint,
        )
    });
    tool
}

/// Without a structure, since some clients show that in place of the text or the image.
pub fn file_result(reply: &Reply) -> CallToolResult {
    let url = reply.stdout.strip_prefix(FileTask::IMAGE_START);
    match url.and_then(|url| url.split_once(FileTask::IMAGE_MIDDLE)) {
        Some((kind, data)) if !reply.is_error => {
            CallToolResult::success(vec![ContentBlock::image(data, kind)])
        }
        _ => as_text(reply),
    }
}

fn as_text(reply: &Reply) -> CallToolResult {
    let blocks = reply
        .text_blocks()
        .into_iter()
        .map(ContentBlock::text)
        .collect();
    if reply.is_error {
        CallToolResult::error(blocks)
    } else {
        CallToolResult::success(blocks)
    }
}

/// Programs written for template tools look for the reason in `stderr` when nothing ran.
pub fn result(mut reply: Reply, is_template: bool) -> CallToolResult {
    let mut result = as_text(&reply);
    if is_template
        && reply.stderr.is_empty()
        && matches!(reply.outcome, Outcome::Rejected | Outcome::ProcessError)
    {
        reply.stderr = reply.error.clone().unwrap_or_default();
    }
    // The output is moved in, since serializing would copy it.
    let stdout = std::mem::take(&mut reply.stdout);
    let stderr = std::mem::take(&mut reply.stderr);
    let mut structure = serde_json::to_value(reply).unwrap_or_default();
    structure["stdout"] = stdout.into();
    structure["stderr"] = stderr.into();
    result.structured_content = Some(structure);
    result
}

pub fn task(job: &Job) -> Task {
    let time = |ms: i64| {
        humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH + Duration::from_millis(ms as u64))
            .to_string()
    };
    let mut task = Task::new(
        &job.id,
        TaskStatus::Working,
        time(job.created),
        time(job.ended.unwrap_or(job.created)),
    );
    // The wire counts from creation and we count from the end, so a task that is running has no
    // limit yet.
    task.ttl_ms = job
        .ended
        .zip(job.ttl)
        .map(|(ended, ttl)| ((ended - job.created + ttl) as u64).min(MAX_SAFE_INTEGER));
    task.with_poll_interval_ms(job.poll_interval.unwrap_or(DEFAULT_POLL_INTERVAL_MS) as u64)
}

fn object(value: impl serde::Serialize) -> JsonObject {
    if let Ok(Value::Object(object)) = serde_json::to_value(value) {
        object
    } else {
        JsonObject::new()
    }
}

/// `None` for a task that has completed, as one whose command failed has. `failed` is for one that
/// was lost.
pub fn payload_without_result(job: &Job) -> Option<TaskPayload> {
    match &job.final_status {
        None => Some(TaskPayload::Working),
        Some(status) if status.lost => {
            let error = ErrorData::internal_error(status.error.clone().unwrap_or_default(), None);
            Some(TaskPayload::Failed {
                error: object(error),
            })
        }
        Some(status) if status.outcome == Outcome::Cancelled => Some(TaskPayload::Cancelled),
        Some(_) => None,
    }
}

/// The job's id is given only if `shell_job` has more to show.
pub fn completed(mut reply: Reply, has_reply_limit: bool) -> TaskPayload {
    if !(has_reply_limit && reply.is_truncated()) {
        reply.job_id = None;
    }
    TaskPayload::Completed {
        result: object(result(reply, true)),
    }
}
