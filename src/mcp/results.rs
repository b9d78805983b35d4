//! Turns the service's answers into MCP's types.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use rmcp::model::{
    CallToolResult, ContentBlock, DetailedTask, ErrorData, JsonObject, Task, TaskPayload, TaskStatus, Tool,
    ToolAnnotations,
};
use serde_json::Value;

use crate::config::MAX_SAFE_INTEGER;
use crate::engine::Outcome;
use crate::jobs::{Found, Job};
use crate::reply::{Reply, Report};
use crate::tools::{self, Listing};

const DEFAULT_POLL_INTERVAL_MS: i64 = 500;

pub fn tool(listing: Listing) -> Tool {
    static RESULT_SCHEMA: LazyLock<Arc<JsonObject>> = LazyLock::new(|| tools::result_schema().into());
    let mut tool = Tool::new(listing.name, listing.description, listing.input_schema)
        .with_raw_output_schema(RESULT_SCHEMA.clone());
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

/// Programs written for template tools look for the reason in `stderr` when nothing ran.
pub fn result(mut reply: Reply, is_template: bool) -> CallToolResult {
    let blocks = reply.text_blocks().into_iter().map(ContentBlock::text).collect();
    let mut result = if reply.is_error() { CallToolResult::error(blocks) } else { CallToolResult::success(blocks) };
    if is_template && reply.stderr.is_empty() && matches!(reply.outcome, Outcome::Rejected | Outcome::ProcessError) {
        reply.stderr = reply.error.clone().unwrap_or_default();
    }
    // The output is moved in, since serializing would copy it.
    let (stdout, stderr) = (std::mem::take(&mut reply.stdout), std::mem::take(&mut reply.stderr));
    let mut structure = serde_json::to_value(reply).unwrap_or_default();
    (structure["stdout"], structure["stderr"]) = (stdout.into(), stderr.into());
    result.structured_content = Some(structure);
    result
}

pub fn task(job: &Job) -> Task {
    let time = |ms: i64| {
        humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH + Duration::from_millis(ms as u64)).to_string()
    };
    let mut task = Task::new(&job.id, TaskStatus::Working, time(job.created), time(job.ended.unwrap_or(job.created)));
    // The wire counts from creation and we count from the end, so a task that is running has no limit yet.
    task.ttl_ms = job.ended.zip(job.ttl).map(|(ended, ttl)| ((ended - job.created + ttl) as u64).min(MAX_SAFE_INTEGER));
    task.with_poll_interval_ms(job.poll_interval.unwrap_or(DEFAULT_POLL_INTERVAL_MS) as u64)
}

/// A command that failed is a completed task. `failed` is for one that was lost.
pub fn detailed_task(found: Found) -> DetailedTask {
    fn object(value: impl serde::Serialize) -> JsonObject {
        if let Ok(Value::Object(object)) = serde_json::to_value(value) { object } else { JsonObject::new() }
    }
    let task = task(&found.job);
    let payload = match &found.job.ending {
        None => TaskPayload::Working,
        Some(ending) if ending.lost => TaskPayload::Failed {
            error: object(ErrorData::internal_error(ending.error.clone().unwrap_or_default(), None)),
        },
        Some(ending) if ending.outcome == Outcome::Cancelled => TaskPayload::Cancelled,
        Some(_) => {
            let mut report = Report::from(found);
            report.job_id = report.job_id.take().filter(|_| report.is_cut());
            TaskPayload::Completed { result: object(result(report.into(), true)) }
        }
    };
    DetailedTask::new(task, payload)
}
