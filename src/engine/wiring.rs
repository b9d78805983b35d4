//! Opens a pipeline's redirections and joins its stages, before any of them starts.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use super::pipes::{Feed, pipe};
use super::targets::Target;
use super::{Ending, Run};
use crate::paths::{Stamp, Trace};
use crate::plan::{Redirect, Step, Stream};
use crate::policy::Launch;
use crate::sandbox::wire::{OpenFor, Reply, Request};
use crate::text::quote;

const NULL_DEVICE: &str = "/dev/null";
/// Modest, since the kernel gives each user 64 MiB for all their pipes.
const STAGE_PIPE_BYTES: usize = 256 << 10;

/// One stage's streams. Where one is `None`, the cell supplies its own `/dev/null`.
#[derive(Default)]
pub struct Streams {
    pub stdin: Option<OwnedFd>,
    /// Standard output, then standard error.
    pub outputs: [Option<Arc<OwnedFd>>; 2],
}

#[derive(Default)]
pub struct Wiring {
    pub streams: Vec<Streams>,
    pub feeds: Vec<Feed>,
    pub targets: Vec<Target>,
    inputs: Vec<Stamp>,
    writers: Vec<(Stamp, Arc<OwnedFd>)>,
}

impl Wiring {
    fn add_target(
        &mut self,
        step: &Step,
        stage: usize,
        name: &str,
        file: File,
        purpose: OpenFor,
    ) -> Result<Arc<OwnedFd>, Ending> {
        let metadata = file.metadata()?;
        let (identity, holds_data) = (Stamp::identity_of(&metadata), metadata.len() > 0);
        if let Some((_, writer)) = self.writers.iter().find(|(known, _)| *known == identity) {
            return Ok(writer.clone());
        }
        let arguments = step.stages.iter().flat_map(|stage| &stage.argv[1..]).filter(|_| holds_data);
        let mut named =
            arguments.flat_map(|word| [Some(&**word), word.split_once('=').map(|(_, value)| value)]).flatten();
        if self.inputs.contains(&identity)
            || named.any(|word| Stamp::identity(&step.directory.join(word)) == Some(identity))
        {
            let name = quote(name);
            return Err(Ending::rejected(format!(
                "{name} is also an input or an argument, so it is left intact. Write to another file."
            )));
        }
        let (target, writer) = Target::new(name, stage, file, holds_data && purpose == OpenFor::Writing)?;
        let writer = Arc::new(writer);
        self.targets.push(target);
        self.writers.push((identity, writer.clone()));
        Ok(writer)
    }
}

impl Run<'_> {
    /// `first_input` is the call's own `stdin`, if this step is the one to get it.
    pub(super) async fn wire(
        &self,
        step: &Step,
        launches: &[Launch],
        first_input: Option<(Feed, OwnedFd)>,
    ) -> Result<Wiring, Ending> {
        let mut wiring = Wiring::default();
        let (feed, mut upstream) = first_input.unzip();
        wiring.feeds.extend(feed);
        for index in 0..step.stages.len() {
            let mut streams = Streams { stdin: upstream.take(), outputs: self.writers.clone().map(Some) };
            if index + 1 < step.stages.len() {
                let (reader, writer) = pipe()?;
                crate::sandbox::resize_pipe(writer.as_fd(), STAGE_PIPE_BYTES);
                (upstream, streams.outputs[0]) = (Some(reader), Some(writer.into()));
            }
            wiring.streams.push(streams);
        }
        let mut redirects = Vec::new();
        for (at, stage) in step.stages.iter().enumerate() {
            redirects.extend(stage.redirects.iter().map(|redirect| (at, redirect)));
        }
        // Inputs come first, so that a missing one is found before any file is created.
        for &(at, redirect) in &redirects {
            wiring.streams[at].stdin = match redirect {
                Redirect::Input(path) if path == NULL_DEVICE => None,
                Redirect::Input(path) => {
                    let file = self.open(step, &launches[at], path, OpenFor::Reading).await?;
                    wiring.inputs.push(Stamp::identity_of(&file.metadata()?));
                    Some(file.into())
                }
                Redirect::Text(text) => {
                    let (feed, reader) = Feed::new(text.clone().into(), None)?;
                    wiring.feeds.push(feed);
                    Some(reader)
                }
                _ => continue,
            };
        }
        for (at, redirect) in redirects {
            let (stream, writer) = match redirect {
                Redirect::Join(stream) => {
                    (stream, wiring.streams[at].outputs[usize::from(*stream == Stream::Stdout)].clone())
                }
                Redirect::Output { stream, path, .. } if path == NULL_DEVICE => (stream, None),
                Redirect::Output { stream, path, append } => {
                    let purpose = if *append { OpenFor::Appending } else { OpenFor::Writing };
                    let file = self.open(step, &launches[at], path, purpose).await?;
                    (stream, Some(wiring.add_target(step, at, path, file, purpose)?))
                }
                _ => continue,
            };
            wiring.streams[at].outputs[*stream as usize] = writer;
        }
        wiring.writers.clear();
        Ok(wiring)
    }

    /// The stage's own cell opens the file, so its grants and masks apply.
    async fn open(&self, step: &Step, launch: &Launch, name: &str, purpose: OpenFor) -> Result<File, Ending> {
        let refusal = |why: &str| Ending::rejected(format!("{} cannot be opened for redirection: {why}.", quote(name)));
        let contained = step.contain(&self.permit.plan().directory, name);
        let (base, path) = contained.ok_or_else(|| refusal("it is outside the call's directory"))?;
        let (profile, full) = (&launch.context.profile, step.directory.join(name));
        // The fence sees to this too, but only where there is one.
        let identity = Stamp::identity(&full).filter(|_| purpose != OpenFor::Reading);
        if identity.is_some() && profile.protected_paths.iter().any(|path| Stamp::identity(path) == identity) {
            return Err(refusal("it is protected, since the server reads its policy from it"));
        }
        let (lease, reply) = self.ask(profile, Request::Open { base, path, purpose }, &[]).await?;
        let witness = lease.witness();
        match (reply, lease.release()) {
            (Reply::Refused(why), _) => {
                let notes = witness.explain(&format!("'{}': {why}", full.display()), &Trace::of(&step.directory).real);
                Err(Ending { notes, ..refusal(why.trim_end_matches('.')) })
            }
            (_, descriptor) => descriptor.map(File::from).ok_or_else(|| refusal("the sandbox sent no file")),
        }
    }
}
