//! Keeps git from taking back `shellfence setup`, which would give a client its own shell again.

use std::path::Path;

use memchr::memmem;

/// Each file, with words that are in it for as long as the client's shell is off.
const SHELL_SWITCHES: [(&str, &str); 6] = [
    (".claude/settings.local.json", "\"Bash\""),
    (".codex/config.toml", "shell_tool"),
    (".gemini/settings.json", "\"run_shell_command\""),
    ("opencode.json", "\"bash\""),
    ("opencode.jsonc", "\"bash\""),
    (".cursor/hooks.json", "\"beforeShellExecution\""),
];

/// `new` is empty if the file would go.
pub fn undoes_setup(path: &Path, old: impl FnOnce() -> Vec<u8>, new: &[u8]) -> bool {
    let switch = SHELL_SWITCHES.iter().find(|(name, _)| path.ends_with(name));
    switch.is_some_and(|(_, words)| {
        let is_set_up = |content: &[u8]| {
            ["shellfence", words]
                .iter()
                .all(|text| memmem::find(content, text.as_bytes()).is_some())
        };
        !is_set_up(new) && is_set_up(&old())
    })
}
