//! A path splits into parts that make it up again, and only a process's own links count as its own.

#![no_main]

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use shellfence::model::kernel_paths::{own_link, split_off_name};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for start in ["", "/proc/", "/proc/self/", "/dev/"] {
        let bytes = [start.as_bytes(), bytes].concat();
        let path = Path::new(OsStr::from_bytes(&bytes));
        if let Some((above, written, last)) = split_off_name(path) {
            assert_eq!(
                [above.as_os_str().as_bytes(), written.as_bytes()].concat(),
                bytes
            );
            assert!(!last.is_empty() && !last.as_bytes().contains(&b'/'));
            assert!(written.as_bytes().starts_with(last.as_bytes()));
        }
        if let Some((link, rest)) = own_link(path, 7) {
            let owners = ["/dev", "/proc/self", "/proc/thread-self", "/proc/7"];
            assert!(owners.iter().any(|own| path.starts_with(own)) && rest.is_relative());
            let is_descriptor = link
                .strip_prefix("fd/")
                .is_some_and(|n| n.parse::<u32>().is_ok());
            assert!(is_descriptor || ["cwd", "root", "exe"].contains(&&*link));
        }
    }
});
