//! What each client's settings must say, so that its commands go through the server.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::change::settings_in;
use super::document::LINES;
use super::edits::{Edit, How};
use super::needs::Needs;
use crate::config::folders::resolve;
use crate::config::read_text;
use crate::model::redact::{is_secret_name, without_logins};

pub const NAME: &str = "shellfence";
/// Claude Code's tools that run commands.
const CLAUDE_SHELLS: [&str; 3] = ["Bash", "PowerShell", "Monitor"];
const CURSOR_DENIAL: &str =
    r#"echo '{"permission":"deny","agent_message":"Use the shell_execute tool of shellfence."}'"#;
/// An approval may take as long as a person does.
const CODEX_CALL_SECONDS: u32 = 600;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Client {
    ClaudeCode,
    Codex,
    Gemini,
    Opencode,
    Cursor,
    Vscode,
    ClaudeDesktop,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Registration,
    ShellOff,
    Other,
}

/// What one file must say.
pub struct Wanted {
    pub file: PathBuf,
    pub edits: Vec<(Purpose, Edit)>,
}

impl Wanted {
    fn new(file: PathBuf) -> Self {
        Self {
            file,
            edits: Vec::new(),
        }
    }

    fn with(
        mut self,
        purpose: Purpose,
        keys: &[&str],
        how: How,
        values: impl IntoIterator<Item: Into<Value>>,
    ) -> Self {
        let keys: Vec<_> = keys.iter().map(|key| key.to_string()).collect();
        self.edits.extend(values.into_iter().map(|value| {
            (
                purpose,
                Edit {
                    keys: keys.clone(),
                    how,
                    value: value.into(),
                },
            )
        }));
        self
    }

    /// One edit for each field, so that what the owner has added to the entry stays.
    fn with_server(self, table: &str, entry: Value) -> Self {
        let fields = entry.as_object().into_iter().flatten();
        fields.fold(self, |wanted, (key, value)| {
            let purpose = if key == "command" {
                Purpose::Registration
            } else {
                Purpose::Other
            };
            wanted.with(purpose, &[table, NAME, key], How::Set, [value.clone()])
        })
    }

    fn with_variables(
        self,
        table: &str,
        variables: impl Iterator<Item = (String, String)>,
    ) -> Self {
        variables.fold(self, |wanted, (name, value)| {
            wanted.with(
                Purpose::Other,
                &[table, NAME, "env", &name],
                How::Set,
                [value],
            )
        })
    }
}

fn in_home(path: &str) -> PathBuf {
    resolve(path).unwrap_or(path.into())
}

impl Client {
    pub fn name(self) -> String {
        clap::ValueEnum::to_possible_value(&self)
            .map(|value| value.get_name().into())
            .unwrap_or_default()
    }

    /// Its program, and the folder of its user-wide settings.
    pub fn signs(self) -> (&'static str, PathBuf) {
        let (program, folder) = match self {
            Self::ClaudeCode => ("claude", "~/.claude"),
            Self::Codex => ("codex", "$CODEX_HOME"),
            Self::Gemini => ("gemini", "~/.gemini"),
            Self::Opencode => ("opencode", "$XDG_CONFIG_HOME/opencode"),
            Self::Cursor => ("cursor", "~/.cursor"),
            Self::Vscode => ("code", "$XDG_CONFIG_HOME/Code"),
            Self::ClaudeDesktop if cfg!(target_os = "macos") => {
                ("claude-desktop", "~/Library/Application Support/Claude")
            }
            Self::ClaudeDesktop => ("claude-desktop", "$XDG_CONFIG_HOME/Claude"),
        };
        (program, in_home(folder))
    }

    pub fn wanted(self, needs: &Needs) -> Vec<Wanted> {
        let file = |name: &str| Wanted::new(needs.project.join(name));
        let from_subfolders = json!({ "command": NAME, "args": ["--project"] });
        let in_editor = json!({ "type": "stdio", "command": NAME, "args": ["--workspace", "${workspaceFolder}"] });
        let ignore_file = |name| {
            file(name).with(
                Purpose::Other,
                &[LINES],
                How::AddToList,
                needs.hidden.clone(),
            )
        };
        match self {
            Self::ClaudeCode => vec![
                // Otherwise the model must search for its only shell before it can use it.
                file(".mcp.json")
                    .with_server("mcpServers", from_subfolders)
                    .with_server("mcpServers", json!({ "alwaysLoad": true })),
                claude_settings(file(".claude/settings.local.json"), needs),
            ],
            Self::Codex => vec![codex(
                file(".codex/config.toml").with_server("mcp_servers", from_subfolders),
                needs,
            )],
            Self::Gemini => vec![
                gemini(
                    file(".gemini/settings.json").with_server("mcpServers", from_subfolders),
                    needs,
                ),
                ignore_file(".geminiignore"),
            ],
            Self::Opencode => {
                let [plain, commented] = ["opencode.json", "opencode.jsonc"].map(file);
                let is_set_up = settings_in(&plain.file)["mcp"].get(NAME).is_some();
                let takes_commented = commented.file.exists() && !is_set_up;
                vec![opencode(
                    if takes_commented { commented } else { plain },
                    needs,
                )]
            }
            Self::Cursor => vec![
                file(".cursor/mcp.json").with_server("mcpServers", in_editor),
                file(".cursor/hooks.json")
                    .with(Purpose::Other, &["version"], How::Set, [1])
                    .with(
                        Purpose::ShellOff,
                        &["hooks", "beforeShellExecution"],
                        How::AddToList,
                        [json!({ "command": CURSOR_DENIAL, "failClosed": true })],
                    ),
                ignore_file(".cursorignore"),
            ],
            Self::Vscode => vec![file(".vscode/mcp.json").with_server("servers", in_editor)],
            Self::ClaudeDesktop => vec![claude_desktop(
                Wanted::new(self.signs().1.join("claude_desktop_config.json")),
                needs,
            )],
        }
    }

    /// Whether the client is known to pass over the project's settings, and so to keep its shell.
    pub fn distrusts(self, project: &Path) -> bool {
        let read = |name: &str| read_text(&self.signs().1.join(name)).unwrap_or_default();
        let mut folders = project.ancestors().filter_map(Path::to_str);
        match self {
            Self::Codex => {
                let settings: Value = toml::from_str(&read("config.toml")).unwrap_or_default();
                folders.find_map(|folder| settings["projects"][folder]["trust_level"].as_str())
                    != Some("trusted")
            }
            Self::Gemini => {
                let trusted: Value =
                    serde_json::from_str(&read("trustedFolders.json")).unwrap_or_default();
                folders
                    .find_map(|folder| trusted[folder].as_str())
                    .is_none_or(|level| level == "DO_NOT_TRUST")
            }
            _ => false,
        }
    }

    pub fn left_by_hand(self, needs: &Needs) -> Vec<String> {
        let mut steps = Vec::new();
        if self.distrusts(&needs.project) {
            steps.push("Say yes when the client asks whether to trust this folder. Until then it ignores these settings, and keeps its own shell.");
        }
        match self {
            Self::ClaudeCode => steps.push("Each teammate runs this too, since .claude/settings.local.json is yours alone. Do not check it in."),
            Self::Codex | Self::Gemini if !needs.has_file_tools => {
                steps.push("Its own editor can still change the policy. Set `file_tools = true` there and run this again, or run `shellfence trust --pin`.");
            }
            Self::Codex | Self::Opencode => {}
            Self::Gemini => steps.push("Start Gemini in this folder. It does not look for settings above the one that it starts in."),

            Self::Cursor => steps.extend([
                "Switch the server on in Cursor's MCP settings.",
                "Its own editor can still change the policy, so run `shellfence trust --pin`.",
            ]),
            Self::Vscode => steps.extend([
                "Turn its own shell off: in the chat's tool picker, clear the tools that run commands and tasks.",
                "Clear its tools that read and edit files too, or they can reach hidden files and the policy.",
            ]),
            Self::ClaudeDesktop => steps.push("It starts the server without your secret variables and your SSH agent. Give a credential a `file` or a `command`."),
        }
        steps.push("Restart the client.");
        steps.into_iter().map(String::from).collect()
    }
}

/// In a rule, a path that starts with one slash starts from the project.
fn claude_settings(file: Wanted, needs: &Needs) -> Wanted {
    let pattern = |name: &String| match name.trim_end_matches('/').contains('/') {
        true if name.starts_with(['/', '~']) => name.clone(),
        true => format!("/{name}"),
        false => format!("/**/{name}"),
    };
    let rule = |tool: &str, name| {
        format!(
            "{tool}({}{})",
            pattern(name),
            if name.ends_with('/') { "**" } else { "" }
        )
    };
    let reads = needs.hidden.iter().map(|name| rule("Read", name));
    let edits = needs.protected.iter().map(|name| rule("Edit", name));
    let deny = ["permissions", "deny"];
    file.with(
        Purpose::Other,
        &["enabledMcpjsonServers"],
        How::AddToList,
        [NAME],
    )
    .with(
        Purpose::Other,
        &["permissions", "allow"],
        How::AddToList,
        needs.is_fenced.then(|| format!("mcp__{NAME}")),
    )
    .with(Purpose::ShellOff, &deny, How::AddToList, CLAUDE_SHELLS)
    .with(Purpose::Other, &deny, How::AddToList, reads.chain(edits))
}

fn codex(file: Wanted, needs: &Needs) -> Wanted {
    let server = |key| ["mcp_servers", NAME, key];
    file.with(
        Purpose::Other,
        &server("tool_timeout_sec"),
        How::Set,
        [CODEX_CALL_SECONDS],
    )
    // Otherwise the model must search for its only shell before it can use it.
    .with(
        Purpose::Other,
        &server("omit_tools_from"),
        How::Set,
        [json!(["deferred"])],
    )
    .with(
        Purpose::Other,
        &server("default_tools_approval_mode"),
        How::Set,
        needs.is_fenced.then_some("approve"),
    )
    .with(
        Purpose::Other,
        &server("env_vars"),
        How::AddToList,
        needs.variables.clone(),
    )
    .with(
        Purpose::ShellOff,
        &["features", "shell_tool"],
        How::Set,
        [false],
    )
    .with(
        Purpose::ShellOff,
        &["features", "unified_exec"],
        How::Set,
        [false],
    )
    // Its editor cannot be kept from single files.
    .with(
        Purpose::Other,
        &["sandbox_mode"],
        How::Set,
        needs.has_file_tools.then_some("read-only"),
    )
}

fn gemini(file: Wanted, needs: &Needs) -> Wanted {
    // It passes on all variables but those that sound secret, or may hold a login.
    let is_held_back = |name: &&String| {
        is_secret_name(name)
            || ["AUTH", "CERT", "PRIVATE", "PROXY"]
                .iter()
                .any(|word| name.to_uppercase().contains(word))
    };
    let variables = needs
        .variables
        .iter()
        .filter(is_held_back)
        .map(|name| (name.clone(), format!("${name}")));
    let editors = ["write_file", "replace"]
        .into_iter()
        .filter(|_| needs.has_file_tools);
    file.with(
        Purpose::Other,
        &["mcpServers", NAME, "trust"],
        How::Set,
        needs.is_fenced.then_some(true),
    )
    .with_variables("mcpServers", variables)
    .with(
        Purpose::ShellOff,
        &["tools", "exclude"],
        How::AddToList,
        ["run_shell_command"],
    )
    .with(
        Purpose::Other,
        &["tools", "exclude"],
        How::AddToList,
        editors,
    )
}

/// Its `*` crosses folders, and a path starts from the project.
fn opencode(mut file: Wanted, needs: &Needs) -> Wanted {
    let now = settings_in(&file.file);
    for keys in [
        &["permission"][..],
        &["permission", "read"],
        &["permission", "edit"],
    ] {
        let for_all = keys
            .iter()
            .try_fold(&now, |table, key| table.get(key))
            .filter(|value| value.is_string());
        file = file.with(
            Purpose::Other,
            keys,
            How::Set,
            for_all.map(|word| json!({ "*": word })),
        );
    }
    let spellings = |name: &String| {
        let glob = name.trim_start_matches('/').replace("**/", "*")
            + if name.ends_with('/') { "*" } else { "" };
        let is_anywhere = !name.trim_end_matches('/').contains('/') && !glob.starts_with('*');
        is_anywhere
            .then(|| format!("*/{glob}"))
            .into_iter()
            .chain([glob])
    };
    let mut file = file
        .with_server(
            "mcp",
            json!({ "type": "local", "command": [NAME, "--project"] }),
        )
        .with(
            Purpose::ShellOff,
            &["permission", "bash"],
            How::SetLast,
            ["deny"],
        );
    // Its search cannot be kept from single files.
    file = file.with(
        Purpose::Other,
        &["permission", "grep"],
        How::SetLast,
        ["deny"],
    );
    for (tool, names) in [("read", &needs.hidden), ("edit", &needs.protected)] {
        for glob in names.iter().flat_map(spellings) {
            file = file.with(
                Purpose::Other,
                &["permission", tool, &glob],
                How::SetLast,
                ["deny"],
            );
        }
    }
    file
}

/// Its one file is the user's, and is never checked in. It starts servers with hardly any variable.
fn claude_desktop(file: Wanted, needs: &Needs) -> Wanted {
    let names = needs.variables.iter().map(String::as_str).chain(["PATH"]);
    let lasting = names.filter(|name| {
        !is_secret_name(name)
            && !needs.secret_variables.iter().any(|secret| secret == name)
            && !name.contains("SOCK")
    });
    let variables = lasting.filter_map(|name| Some((name.to_owned(), std::env::var(name).ok()?)));
    let entry = json!({ "command": needs.binary.to_string_lossy(), "args": ["--policy", needs.policy.to_string_lossy()] });
    file.with_server("mcpServers", entry).with_variables(
        "mcpServers",
        variables.filter(|(_, value)| without_logins(value) == **value && !value.contains('@')),
    )
}
