//! Why a line is refused whole.

use super::{MAX_GLOBS, MAX_WORDS};
use crate::model::text::quote;

#[derive(Debug, thiserror::Error)]
pub enum LineError {
    #[error(
        "`line` is too long or too deeply nested. Pass long text as `stdin`, as in `cat > FILE`."
    )]
    TooLong,
    #[error("`line` holds over {MAX_WORDS} words. Use `command`, or split it into several calls.")]
    TooManyWords,
    #[error("`line` holds over {MAX_GLOBS} globs. Split it into several calls.")]
    TooManyGlobs,
    #[error("`line` holds no command.")]
    Empty,
    #[error("`line` is not valid shell syntax: {}. Check its quotes, or use `command`.", quote(.0))]
    Syntax(String),
    #[error("`line` ends in a backslash. Remove it, or double it.")]
    TrailingBackslash,

    #[error(r#"`&` is not supported. Leave it out, and set "background": true."#)]
    Background,
    #[error(
        "{0} is not supported, since no shell runs. Use `&&`, `||` and `;`, or make a call for \
         each command."
    )]
    Compound(String),
    #[error(
        "Subshells and `( )` are not supported. Quote the parentheses if they are text, or leave \
         them out."
    )]
    Subshell,
    #[error(
        "Variables do not last, and a redirection needs a command. Write `NAME=value COMMAND`, or \
         `touch FILE`."
    )]
    NoProgram,
    #[error(
        "No shell runs, so nothing can be activated. Leave that out: the python preset uses \
         `.venv` by itself."
    )]
    Activate,
    #[error(
        "{} needs a shell, and none runs. Call programs directly, with `NAME=value COMMAND` for a \
         variable.",
        quote(.0)
    )]
    BuiltIn(String),

    #[error(
        "{} needs a shell, and none runs: there are no variables or substitutions. Write the \
         value itself, getting it with another call if need be. Single quotes keep `$` as text.",
        quote(.0)
    )]
    Expansion(String),
    #[error(
        "`$( )` needs a shell, and none runs. Put the text itself in single quotes, where it may \
         span lines, or give it as input, as in `git commit -F - <<'EOF'`."
    )]
    TextBySubstitution,
    #[error(
        "{} needs brace expansion, which is not supported. Write the words out, or quote it.",
        quote(.0)
    )]
    Braces(String),
    #[error("{} is a glob. Name the program exactly.", quote(.0))]
    GlobAsProgram(String),
    #[error("{} is a glob. Redirect to one exact file.", quote(.0))]
    GlobAsTarget(String),
    #[error("{} is too long for a glob. Quote it if it is text.", quote(.0))]
    GlobTooLong(String),
    #[error(
        "{} has a kind of `[ ]` that is not supported. Quote it, or list the characters.",
        quote(.0)
    )]
    GlobClass(String),

    #[error("{} is no descriptor. Put a space before the redirection.", quote(.0))]
    BadDescriptor(String),
    #[error(
        "The redirection {} is not supported. Use <, >, >>, 2>, 2>>, 2>&1, >&2 or a here-document.",
        quote(.0)
    )]
    Redirection(String),
    #[error(
        "A shell would expand this here-document. Quote its delimiter, as in <<'EOF', to pass it \
         as it is."
    )]
    ExpandingDocument,
}

impl LineError {
    /// `written` is a word that a shell would expand.
    pub(super) fn expansion(written: &str) -> Self {
        if written.contains("$(cat <<") {
            Self::TextBySubstitution
        } else {
            Self::Expansion(written.into())
        }
    }
}
