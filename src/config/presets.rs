//! The presets that are built into the binary.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Source;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Preset {
    /// Read and search files.
    Explore,
    /// Create, change, move and remove files.
    Edit,
    /// Inspect and commit. Pushes and destructive commands ask.
    Git,
    /// Build and test with cargo.
    Rust,
    /// Build and test with node and npm.
    Node,
    /// Run and test with python.
    Python,
    /// Build and test with go.
    Go,
    /// Build with make and a C compiler.
    Make,
    /// Build and test with Maven or Gradle.
    Java,
    /// Run pre-commit's hooks.
    #[serde(rename = "pre-commit")]
    PreCommit,
}

impl Preset {
    fn data(self) -> (&'static str, &'static str) {
        match self {
            Self::Explore => (
                "explore",
                include_str!("../../policies/presets/explore.toml"),
            ),
            Self::Edit => ("edit", include_str!("../../policies/presets/edit.toml")),
            Self::Git => ("git", include_str!("../../policies/presets/git.toml")),
            Self::Rust => ("rust", include_str!("../../policies/presets/rust.toml")),
            Self::Node => ("node", include_str!("../../policies/presets/node.toml")),
            Self::Python => ("python", include_str!("../../policies/presets/python.toml")),
            Self::Go => ("go", include_str!("../../policies/presets/go.toml")),
            Self::Java => ("java", include_str!("../../policies/presets/java.toml")),
            Self::PreCommit => (
                "pre-commit",
                include_str!("../../policies/presets/pre-commit.toml"),
            ),
            Self::Make => ("make", include_str!("../../policies/presets/make.toml")),
        }
    }

    pub fn name(self) -> &'static str {
        self.data().0
    }

    /// Without the examples at its end. They describe the preset alone, and a policy may overrule
    /// them.
    pub fn source(self) -> Arc<Source> {
        let (name, text) = self.data();
        let rules = text
            .split_once("\n[examples]")
            .map_or(text, |(rules, _)| rules);
        Arc::new(Source {
            name: format!("preset {name}"),
            text: rules.into(),
            is_preset: true,
            ..Source::default()
        })
    }
}
