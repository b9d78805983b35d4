//! Slots and rate windows. They outlive a reload, whose new limits apply from the next call on.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use crate::model::Failure;
use crate::policy::Quota;
use crate::sys::sync::Lock;

const MAX_WAITING: usize = 1024;
const MAX_WAITING_BYTES: usize = 64 << 20;

type SharedSlots = Arc<Mutex<Slots>>;

#[derive(Debug, thiserror::Error)]
pub enum AdmissionError {
    #[error("concurrency limit reached: {0} calls at once. Try again when one has ended.")]
    TooManyCalls(u64),
    #[error(
        "concurrency limit reached: {0} background jobs at once. Try again when one has ended."
    )]
    TooManyJobs(u64),
    #[error(
        "tool invocation rate limit reached: {count} in {}. Try again in {}s.",
        humantime::format_duration(*.window),
        .left.as_secs() + 1
    )]
    Rate {
        count: u64,
        window: Duration,
        left: Duration,
    },
}

impl Failure for AdmissionError {
    fn summary(&self) -> String {
        self.to_string()
    }
}

/// What has been used of each quota.
#[derive(Debug, Default)]
pub struct Quotas {
    /// By name, and whether for background calls.
    slots: Mutex<HashMap<(String, bool), SharedSlots>>,
    windows: Mutex<HashMap<String, Window>>,
}

#[derive(Debug)]
struct Window {
    start: Instant,
    calls: u64,
}

impl Window {
    fn new() -> Self {
        Self {
            start: Instant::now(),
            calls: 0,
        }
    }
}

#[derive(Debug, Default)]
struct Slots {
    limit: u64,
    taken: u64,
    /// Each waiting call, with the memory that it holds.
    waiting: VecDeque<(oneshot::Sender<Slot>, usize)>,
}

/// Passes to the next in line when it is dropped.
#[derive(Debug)]
pub struct Slot(SharedSlots);

pub enum Admission {
    Now(Slot),
    Queued(oneshot::Receiver<Slot>),
}

impl Admission {
    /// Safe to cancel. `None` if the queue is gone.
    pub async fn slot(self) -> Option<Slot> {
        match self {
            Self::Now(slot) => Some(slot),
            Self::Queued(turn) => turn.await.ok(),
        }
    }
}

impl Quotas {
    /// Concurrency is checked first, and a call that it refuses spends no rate.
    pub fn admit(&self, quota: &Quota, weight: usize) -> Result<Admission, AdmissionError> {
        let shared = self
            .slots
            .locked()
            .entry((quota.name.clone(), quota.background))
            .or_default()
            .clone();
        let mut slots = shared.locked();
        slots.limit = quota.concurrency;
        let must_wait = slots.taken >= slots.limit || !slots.waiting.is_empty();
        if must_wait {
            slots.waiting.retain(|(call, _)| !call.is_closed());
            let bytes: usize = slots.waiting.iter().map(|(_, weight)| weight).sum();
            if !quota.queues
                || slots.waiting.len() >= MAX_WAITING
                || bytes + weight > MAX_WAITING_BYTES
            {
                let error = if quota.background {
                    AdmissionError::TooManyJobs
                } else {
                    AdmissionError::TooManyCalls
                };
                return Err(error(slots.limit));
            }
        }
        self.spend_rate(quota)?;
        if !must_wait {
            slots.taken += 1;
            return Ok(Admission::Now(Slot(shared.clone())));
        }
        let (sender, turn) = oneshot::channel();
        slots.waiting.push_back((sender, weight));
        drop(slots);
        // A reload may have raised the limit.
        hand_out(&shared);
        Ok(Admission::Queued(turn))
    }

    fn spend_rate(&self, quota: &Quota) -> Result<(), AdmissionError> {
        let Some(rate) = quota.rate else {
            return Ok(());
        };
        let mut windows = self.windows.locked();
        let window = windows
            .entry(quota.name.clone())
            .or_insert_with(Window::new);
        if window.start.elapsed() >= rate.window.0 {
            *window = Window::new();
        }
        if window.calls >= rate.count.get() {
            let left = rate.window.0.saturating_sub(window.start.elapsed());
            return Err(AdmissionError::Rate {
                count: window.calls,
                window: rate.window.0,
                left,
            });
        }
        window.calls += 1;
        Ok(())
    }
}

fn hand_out(shared: &SharedSlots) {
    loop {
        let mut slots = shared.locked();
        let has_room = slots.taken < slots.limit;
        let Some((call, _)) = slots.waiting.pop_front_if(|_| has_room) else {
            return;
        };
        if !call.is_closed() {
            slots.taken += 1;
            drop(slots);
            let _ = call.send(Slot(shared.clone()));
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.locked().taken -= 1;
        hand_out(&self.0);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::config::{Rate, Span};

    fn one_at_a_time(queues: bool, rate: Option<Rate>) -> Quota {
        Quota {
            name: String::new(),
            concurrency: 1,
            queues,
            rate,
            background: false,
        }
    }

    #[test]
    fn a_slot_passes_over_a_call_that_has_stopped_waiting() {
        let quotas = Quotas::default();
        let admit = || quotas.admit(&one_at_a_time(true, None), 0).unwrap();
        let running = admit();
        let cancelled = admit();
        let mut waiting = Box::pin(admit().slot());
        drop(cancelled);
        assert!((&mut waiting).now_or_never().is_none());
        drop(running);
        assert!(waiting.now_or_never().flatten().is_some());
    }

    #[test]
    fn a_call_that_finds_no_slot_spends_no_rate() {
        let quotas = Quotas::default();
        let rate = Rate {
            count: 2.try_into().unwrap(),
            window: Span(Duration::from_hours(1)),
        };
        let admit = || quotas.admit(&one_at_a_time(false, Some(rate)), 0);
        let running = admit().unwrap();
        assert!(matches!(admit(), Err(AdmissionError::TooManyCalls(1))));
        drop(running);
        drop(admit().unwrap());
        assert!(matches!(
            admit(),
            Err(AdmissionError::Rate { count: 2, .. })
        ));
    }
}
