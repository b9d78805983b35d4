//! The limits of one call, and the defaults for all of them.

use std::num::NonZeroU64;
use std::time::Duration;

use super::settings::{Extras, smallest};
use crate::config::{Limits, OnOutputLimit, Rate, Size, Span, Undo};
use crate::model::Retention;
use crate::model::plan::Plan;

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_TIMEOUT: Duration = Duration::from_mins(5);
const JOB_TIMEOUT: Duration = Duration::from_hours(1);
const OUTPUT: Size = Size(1 << 20);
const CONCURRENCY: u64 = 64;
const TOOL_CONCURRENCY: u64 = 1;
const UNDO_KEEP: Duration = Duration::from_hours(7 * 24);
const UNDO_BYTES: u64 = 2 << 30;

pub(super) fn retention(undo: &Undo) -> Retention {
    Retention {
        keep: undo.keep.map_or(UNDO_KEEP, |span| span.0),
        bytes: undo.size.map_or(UNDO_BYTES, |size| size.0),
    }
}
const TOOL_RATE: Rate = Rate {
    count: NonZeroU64::new(60).unwrap(),
    window: Span(Duration::from_mins(1)),
};

#[derive(Clone, Debug)]
pub struct CallLimits {
    pub timeout: Option<Duration>,
    /// How long processes that the call leaves running go on as a job. Without it, they are ended.
    pub linger: Option<Duration>,
    pub hand_off: Option<Duration>,
    pub output: usize,
    pub on_output_limit: OnOutputLimit,
    pub reply: Option<usize>,
    pub quota: Quota,
}

/// Calls with one `name` share its slots and its rate window.
#[derive(Clone, Debug)]
pub struct Quota {
    pub name: String,
    pub concurrency: u64,
    /// Whether a call past `concurrency` waits its turn. Otherwise it is refused.
    pub queues: bool,
    pub rate: Option<Rate>,
    /// Background calls have slots of their own, so that idle servers cannot starve other calls.
    pub background: bool,
}

/// How long calls of `shell_execute` may take.
#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// For a call that gives none.
    pub usual: Duration,
    /// The most that a call may ask for.
    pub max: Duration,
    pub hand_off: Option<Duration>,
    job: Duration,
    of_rule: Option<Duration>,
}

impl Timeouts {
    pub(super) fn new(base: &Limits, extras: &[Extras]) -> Self {
        let pick = |key: fn(&Limits) -> Option<Span>, default| {
            smallest(extras, key)
                .or(key(base))
                .map_or(default, |span| span.0)
        };
        let max = pick(|limits| limits.max_timeout, MAX_TIMEOUT);
        Self {
            usual: pick(|limits| limits.timeout, TIMEOUT).min(max),
            max,
            hand_off: base.hand_off.map(|span| span.0),
            job: pick(|limits| limits.job_timeout, JOB_TIMEOUT),
            of_rule: smallest(extras, |limits| limits.timeout).map(|span| span.0),
        }
    }

    /// A rule's own timeout needs no `max_timeout` beside it, and holds when calls are handed off.
    fn of_call(&self, plan: &Plan) -> Duration {
        let may_become_job = plan.background || self.hand_off.is_some();
        match plan.timeout {
            Some(asked) if may_become_job => asked.min(self.job),
            Some(asked) => asked.min(self.max.max(self.of_rule.unwrap_or_default())),
            None if plan.background => self.job,
            None if may_become_job => self.of_rule.unwrap_or(self.job),
            None => self.of_rule.unwrap_or(self.usual),
        }
    }

    /// How long to wait for a job. `hand_off` is set to what the client will wait for a reply.
    pub fn of_wait(&self, asked: Option<Duration>) -> Duration {
        let most = self.hand_off.unwrap_or(self.max).max(TIMEOUT);
        asked.unwrap_or(TIMEOUT).min(most)
    }
}

impl CallLimits {
    pub(super) fn of_call(plan: &Plan, base: &Limits, extras: &[Extras]) -> Self {
        let Limits {
            output,
            on_output_limit,
            concurrency,
            reply,
            rate,
            // These are in `Timeouts`.
            timeout: _,
            max_timeout: _,
            job_timeout: _,
            hand_off: _,
            // These are in `Settings`, since they hold for each command.
            processes: _,
            memory: _,
        } = *base;
        let timeouts = Timeouts::new(base, extras);
        let output = smallest(extras, |limits| limits.output).or(output);
        let on_output_limit = match plan.background {
            true => Some(OnOutputLimit::Truncate),
            false => smallest(extras, |limits| limits.on_output_limit).or(on_output_limit),
        };
        Self {
            timeout: Some(timeouts.of_call(plan)),
            linger: Some(timeouts.job),
            hand_off: timeouts.hand_off,
            output: output.unwrap_or(OUTPUT).0 as usize,
            on_output_limit: on_output_limit.unwrap_or(OnOutputLimit::Kill),
            reply: reply.map(|size| size.0 as usize),
            quota: Quota {
                name: String::new(),
                concurrency: concurrency.map_or(CONCURRENCY, u64::from),
                queues: !plan.background,
                rate,
                background: plan.background,
            },
        }
    }

    pub(super) fn of_tool(name: &str, base: &Limits, own: &Limits) -> Self {
        Self {
            timeout: own.timeout.map(|span| span.0),
            linger: None,
            hand_off: own.hand_off.or(base.hand_off).map(|span| span.0),
            output: own.output.unwrap_or(OUTPUT).0 as usize,
            on_output_limit: own.on_output_limit.unwrap_or(OnOutputLimit::Truncate),
            reply: own.reply.or(base.reply).map(|size| size.0 as usize),
            quota: Quota {
                name: name.into(),
                concurrency: own.concurrency.map_or(TOOL_CONCURRENCY, u64::from),
                queues: false,
                rate: own.rate.or(Some(TOOL_RATE)),
                background: false,
            },
        }
    }

    /// Takes on each limit of `other` that is stricter.
    pub(super) fn narrow_to(&mut self, other: Self) {
        // `hand_off` decides when a call is answered, and neither grants nor restricts.
        let Self {
            timeout,
            linger,
            hand_off: _,
            output,
            on_output_limit,
            reply,
            quota,
        } = other;
        self.timeout = self.timeout.into_iter().chain(timeout).min();
        self.linger = self.linger.min(linger);
        self.output = self.output.min(output);
        self.on_output_limit = self.on_output_limit.min(on_output_limit);
        self.reply = self.reply.into_iter().chain(reply).min();

        let Quota {
            concurrency,
            rate,
            name: _,
            queues: _,
            background: _,
        } = quota;
        self.quota.concurrency = self.quota.concurrency.min(concurrency);
        let stricter = |a: Rate, b: Rate| Rate {
            count: a.count.min(b.count),
            window: a.window.max(b.window),
        };
        self.quota.rate = self.quota.rate.into_iter().chain(rate).reduce(stricter);
    }
}
