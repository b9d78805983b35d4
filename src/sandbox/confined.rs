//! What a cell holds once its fence is up.

use std::fs::File;

use super::SetupError;
use super::fence::Supervisor;
use super::wire::During;
use crate::sys::spawn::Restrictions;

pub struct Confined {
    /// What each command gets on top.
    pub restrictions: Restrictions,
    pub supervisor: Option<Supervisor>,
    pub null: File,
}

impl Confined {
    /// Call it once any mounts are in place, or root could change the mode of the host's device.
    pub fn new() -> Result<Self, SetupError> {
        let null = File::options().read(true).write(true).open("/dev/null");
        Ok(Self {
            restrictions: Restrictions::default(),
            supervisor: None,
            null: null.during("opening /dev/null")?,
        })
    }
}
