//! What is kept of a stream is really its start and its end, and a reply keeps to its limit.

#![no_main]

use shellfence::model::Capture;
use shellfence::reply::{shorten, verbatim};

libfuzzer_sys::fuzz_target!(|input: (u16, u8, u8, bool, &[u8])| {
    let (limit, piece, reply, keeps_end, bytes) = input;
    let limit = 1 + usize::from(limit % 2000);
    let reply = 256 + usize::from(reply);
    let mut capture = Capture::default();
    bytes
        .chunks(1 + usize::from(piece))
        .for_each(|chunk| capture.push(chunk, limit, keeps_end));
    let runs = capture.runs_from(0);
    assert_eq!(
        runs.iter().map(|(_, run)| run.len()).sum::<usize>(),
        limit.min(bytes.len())
    );
    assert!(
        runs.iter()
            .all(|(offset, run)| bytes[*offset as usize..].starts_with(run))
    );

    let output = [capture.clone(), capture.clone()];
    let [stdout, stderr] = shorten(&output, reply);
    assert!(stdout.text.len() + stderr.text.len() <= reply && !stdout.text.contains('\u{1b}'));
    assert_eq!(verbatim(output)[0].is_cut, bytes.len() > limit);
});
