//! What can be wrong with a template tool, and with a client's values for one.

use std::path::PathBuf;

use super::schema::SCALARS;
use crate::model::Failure;
use crate::model::paths::MAX_PATH_BYTES;
use crate::model::text::{list, quote};

#[derive(Debug, thiserror::Error)]
pub enum DefinitionError {
    #[error("a built-in tool has this name; choose another")]
    ReservedName,
    #[error("`{0}` has a brace that is no `{{field}}`; write `{{{{` and `}}}}` for braces")]
    StrayBrace(String),
    #[error("the program cannot hold a placeholder; put placeholders in its arguments")]
    PlaceholderInProgram,
    #[error(transparent)]
    Schema(#[from] SchemaError),
    #[error("the path field `{0}` is not a string placeholder of the command")]
    PathFieldNotText(String),
    #[error("`{0}` is not a placeholder of the command")]
    UnknownDashField(String),
}

impl DefinitionError {
    /// The tool's key that is at fault.
    pub fn key(&self) -> &'static str {
        match self {
            Self::ReservedName => "name",
            Self::StrayBrace(_) | Self::PlaceholderInProgram => "exec",
            Self::Schema(_) => "input_schema",
            Self::PathFieldNotText(_) => "paths",
            Self::UnknownDashField(_) => "dash_fields",
        }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum SchemaError {
    #[error("the schema must be flat, so it cannot use `{0}`")]
    NotFlat(String),
    #[error(
        "the schema needs `type` \"object\", `additionalProperties` false, and a table of \
         `properties`"
    )]
    NotClosed,
    #[error("`{0}` is not among the schema's `properties`")]
    UndeclaredField(String),
    #[error("the lists `{0}` and `{1}` cannot share an argument or a group")]
    TwoLists(String, String),
    #[error("the command never uses `{0}`; add `{{{0}}}` or remove the field")]
    UnusedField(String),
    #[error(
        "`{0}` needs one `type`: {types}, or an array with `items` of those",
        types = list(SCALARS)
    )]
    BadType(String),
    #[error("the field `{field}` cannot use `{key}`; did you mean `{nearest}`?")]
    UnknownKey {
        field: String,
        key: String,
        nearest: &'static str,
    },
    #[error("the default of `{field}`: {reason}")]
    BadDefault { field: String, reason: String },
    #[error("the schema is not valid: {0}")]
    Invalid(String),
}

#[derive(Debug, thiserror::Error)]
pub enum ValueError {
    #[error(
        "Invalid {}: {reason}. The fields are: {fields}.",
        .field.as_ref().map_or("arguments".into(), quote)
    )]
    Invalid {
        field: Option<String>,
        reason: String,
        fields: String,
    },
    #[error(transparent)]
    Schema(#[from] SchemaError),
    #[error("The arguments come to over 2 MiB. Send less in one call.")]
    TooLarge,
    #[error("`{field}`: {error}")]
    Path { field: String, error: PathError },
    #[error(
        "`{field}`: {} would be read as an option. \
         The owner can permit that with a literal `--` before it, an `enum`, or `dash_fields`.",
        quote(.value)
    )]
    LooksLikeOption { field: String, value: String },
}

#[derive(Debug, thiserror::Error)]
pub enum PathError {
    #[error("{} starts with `-`; write `./` before it.", quote(.0))]
    LeadingDash(String),
    #[error("a path holds 1 to {MAX_PATH_BYTES} bytes.")]
    BadLength,
    #[error("{} is a denied path.", quote(.0))]
    Denied(String),
    #[error("{} is outside the allowed roots: {}.", quote(.path), list(.roots.iter().map(quote)))]
    OutsideRoots { path: String, roots: Vec<PathBuf> },
    #[error("{} passes through a symbolic link that leads nowhere.", quote(.0))]
    DanglingLink(String),
}

impl Failure for ValueError {
    fn summary(&self) -> String {
        match self {
            Self::Invalid { .. } => "The arguments do not fit the tool's schema.".into(),
            Self::Path { field, .. } => format!("The path in `{field}` is not allowed."),
            Self::LooksLikeOption { field, .. } => format!("`{field}` would be read as an option."),
            Self::Schema(_) | Self::TooLarge => self.to_string(),
        }
    }
}
