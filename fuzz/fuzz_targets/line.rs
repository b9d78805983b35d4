//! Any line gives commands or a refusal.

#![no_main]

libfuzzer_sys::fuzz_target!(
// The usual hook would abort even at a panic that `parse` catches.
init: drop(std::panic::take_hook()), |line: &str| {
    for command in shellfence::tools::line::parse(line).iter().flatten().flat_map(|(_, commands)| commands) {
        assert!(!command.stage.argv.is_empty() && command.patterns.len() == command.stage.argv.len());
    }
});
