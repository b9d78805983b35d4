//! Slots and rate windows. They outlive a reload, whose new limits apply from the next call on.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use tokio::sync::oneshot;

use crate::policy::Gate;
use crate::sync::Lock;

const MAX_WAITING: usize = 1024;
const MAX_WAITING_BYTES: usize = 64 << 20;

type SharedSlots = Arc<Mutex<Slots>>;

#[derive(Debug, Default)]
pub struct Gates {
    /// By gate, and whether for background calls.
    slots: Mutex<HashMap<(String, bool), SharedSlots>>,
    /// Each window's start, and the calls admitted in it.
    windows: Mutex<HashMap<String, (Instant, u64)>>,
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

impl Gates {
    /// Concurrency is checked first, and a call that it refuses spends no rate.
    pub fn admit(&self, gate: &Gate, weight: usize) -> Result<Admission, String> {
        let shared = self.slots.locked().entry((gate.name.clone(), gate.background)).or_default().clone();
        let mut slots = shared.locked();
        slots.limit = gate.concurrency;
        let must_wait = slots.taken >= slots.limit || !slots.waiting.is_empty();
        if must_wait {
            slots.waiting.retain(|(call, _)| !call.is_closed());
            let bytes: usize = slots.waiting.iter().map(|(_, weight)| weight).sum();
            if !gate.queues || slots.waiting.len() >= MAX_WAITING || bytes + weight > MAX_WAITING_BYTES {
                let what = if gate.background { "background jobs" } else { "calls" };
                return Err(format!(
                    "concurrency limit reached: {} {what} at once. Try again when one has ended.",
                    slots.limit
                ));
            }
        }
        self.spend_rate(gate)?;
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

    fn spend_rate(&self, gate: &Gate) -> Result<(), String> {
        let Some(rate) = gate.rate else { return Ok(()) };
        let mut windows = self.windows.locked();
        let (start, count) = windows.entry(gate.name.clone()).or_insert((Instant::now(), 0));
        if start.elapsed() >= rate.window.0 {
            (*start, *count) = (Instant::now(), 0);
        }
        if *count >= rate.count.get() {
            let (window, left) =
                (humantime::format_duration(rate.window.0), rate.window.0.saturating_sub(start.elapsed()));
            return Err(format!(
                "tool invocation rate limit reached: {count} in {window}. Try again in {}s.",
                left.as_secs() + 1
            ));
        }
        *count += 1;
        Ok(())
    }
}

fn hand_out(shared: &SharedSlots) {
    loop {
        let mut slots = shared.locked();
        let has_room = slots.taken < slots.limit;
        let Some((call, _)) = slots.waiting.pop_front_if(|_| has_room) else { return };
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
