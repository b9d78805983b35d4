//! Takes the program's own messages to standard error.

use std::sync::Arc;

use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::config::{ConfigError, variable};
use crate::model::text::{quote, visible};
use crate::sys::stderr::Stderr;

const LEVEL_VARIABLE: &str = "MCP_SHELL_LOG";

struct ToStderr {
    stderr: Arc<Stderr>,
    level: LevelFilter,
}

/// Outside a server, only warnings are shown by default.
pub fn start(stderr: Arc<Stderr>, is_server: bool) -> Result<(), ConfigError> {
    let level = match variable(LEVEL_VARIABLE)? {
        Some(name) => name.parse().map_err(|_| {
            ConfigError::new(
                LEVEL_VARIABLE,
                format!(
                    "{} is no level; use `warn`, `info` or `debug`",
                    quote(&name)
                ),
            )
        })?,
        None if is_server => LevelFilter::INFO,
        None => LevelFilter::WARN,
    };
    let subscriber = tracing_subscriber::registry().with(ToStderr { stderr, level });
    tracing::subscriber::set_global_default(subscriber).expect("logging starts once");
    Ok(())
}

impl<S: Subscriber> Layer<S> for ToStderr {
    /// Libraries stay silent, since their messages can quote a client's text unredacted.
    fn enabled(&self, metadata: &Metadata, _: Context<S>) -> bool {
        metadata.is_event()
            && *metadata.level() <= self.level
            && metadata.target().starts_with("shellfence")
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.level)
    }

    fn on_event(&self, event: &Event, _: Context<S>) {
        let mut message = String::new();
        event.record(&mut |_: &Field, value: &dyn std::fmt::Debug| message = format!("{value:?}"));
        let label = if *event.metadata().level() >= Level::DEBUG {
            "debug: "
        } else {
            ""
        };
        self.stderr
            .write(&format!("shellfence: {label}{}\n", visible(&message)));
    }
}
