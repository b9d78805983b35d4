//! Starts a service, and serves it on stdio or on HTTP.

use std::io::{self, IsTerminal};
use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;

use super::arguments::Cli;
use super::{CliError, Result};
use crate::audit::AuditLog;
use crate::config::{ConfigError, Sources};
use crate::mcp::{self, http::Tokens};
use crate::model::Mode;
use crate::sandbox::Nursery;
use crate::service::Service;
use crate::sys::stderr::Stderr;
use crate::sys::{memory, process, user};
use crate::trust::LivePolicy;

/// Each redirection to a file that holds data takes a thread while its command runs.
const MAX_BLOCKING_THREADS: usize = 2048;
/// As much as the main thread has. Large input moves to these threads, and parsers recurse.
const BLOCKING_STACK_BYTES: usize = 8 << 20;

/// Runs `work` with a service, and leaves no process behind. Audit records that reach no file go
/// to `stderr`.
pub fn with_service<T>(
    sources: impl FnOnce() -> std::result::Result<Sources, ConfigError>,
    stderr: Option<Arc<Stderr>>,
    work: impl AsyncFnOnce(Arc<Service>) -> Result<T>,
) -> Result<T> {
    crate::host::system::start_search_for_secrets();
    // It sets itself up on another core while the policy is read. If it cannot start now, the
    // first call tries again and reports why.
    let nursery = Nursery::with_namespaces().ok();
    // After the nursery has started, so that commands keep the usual limit.
    process::raise_descriptor_limit();
    memory::reuse_large_buffers();
    let policy = LivePolicy::load(sources()?)?;
    let nursery = nursery.filter(|_| policy.current().mode() != Mode::Off);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(MAX_BLOCKING_THREADS)
        .thread_stack_size(BLOCKING_STACK_BYTES)
        .build()?;
    let result = runtime.block_on(async {
        let service = Service::new(policy, nursery, AuditLog::new(stderr));
        let result = work(service.clone()).await;
        service.shut_down().await;
        result
    });
    runtime.shutdown_background();
    result
}

pub fn serve(cli: &Cli, tool_words: &[String], stderr: &Arc<Stderr>) -> Result {
    let http = cli
        .http
        .map(|address| http_settings(cli, address))
        .transpose()?;
    let sources = || {
        let mut sources = cli.options.sources(tool_words)?;
        let token_file = cli
            .token_file
            .as_ref()
            .map(|file| user::absolute(&sources.working_dir, file));
        sources.secret_files.extend(token_file);
        Ok(sources)
    };
    with_service(sources, Some(stderr.clone()), async |service| {
        service.start_upkeep();
        service.policy.watch()?;
        if let Some(settings) = http {
            mcp::http::serve(service, settings).await?;
        } else {
            if io::stdin().is_terminal() {
                tracing::info!(
                    "waiting for an MCP client on standard input; `shellfence run -- ls` tries a \
                     command"
                );
            }
            mcp::stdio::serve(service).await?;
        }
        Ok(ExitCode::SUCCESS)
    })
}

fn http_settings(cli: &Cli, address: SocketAddr) -> Result<mcp::http::HttpSettings> {
    let tokens = Tokens::load(cli.token_file.as_deref())?;
    if !address.ip().is_loopback() && cli.behind_tls_proxy.is_empty() {
        return Err(CliError::NeedsTls(address));
    }
    Ok(mcp::http::HttpSettings {
        address,
        tokens,
        hosts: cli.behind_tls_proxy.clone(),
    })
}
