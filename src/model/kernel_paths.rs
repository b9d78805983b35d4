//! Reads the text of a path as the kernel does.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Unlike `Path::file_name`, this keeps a final `/` or `.`.
pub fn split_off_name(path: &Path) -> Option<(&Path, &OsStr, &OsStr)> {
    let bytes = path.as_os_str().as_bytes();
    let end = bytes.iter().rposition(|byte| *byte != b'/')? + 1;
    let start = bytes[..end]
        .iter()
        .rposition(|byte| *byte == b'/')
        .map_or(0, |slash| slash + 1);
    let part = OsStr::from_bytes;
    Some((
        part(&bytes[..start]).as_ref(),
        part(&bytes[start..]),
        part(&bytes[start..end]),
    ))
}

/// For a path through one of a process's own links in `/proc`: that link, and what follows it.
pub fn own_link(path: &Path, pid: u32) -> Option<(String, &Path)> {
    if !path.starts_with("/dev") && !path.starts_with("/proc") {
        return None;
    }
    let text = path.as_os_str().as_bytes();
    if let Some(number) = ["/dev/stdin", "/dev/stdout", "/dev/stderr"]
        .iter()
        .position(|name| text == name.as_bytes())
    {
        return Some((format!("fd/{number}"), Path::new("")));
    }
    let by_id = format!("/proc/{pid}/");
    let mut prefixes = ["/proc/self/", "/proc/thread-self/", &by_id].into_iter();
    let inside = prefixes.find_map(|prefix| text.strip_prefix(prefix.as_bytes()));
    let inside = inside.or_else(|| {
        text.strip_prefix(b"/dev/")
            .filter(|rest| rest.starts_with(b"fd/"))
    })?;
    let mut parts = inside.splitn(if inside.starts_with(b"fd/") { 3 } else { 2 }, |byte| {
        *byte == b'/'
    });
    let link = match str::from_utf8(parts.next()?).ok()? {
        "fd" => format!(
            "fd/{}",
            str::from_utf8(parts.next()?).ok()?.parse::<u32>().ok()?
        ),
        link @ ("cwd" | "root" | "exe") => link.into(),
        _ => return None,
    };
    let rest = parts.next().unwrap_or_default();
    let rest = &rest[rest.iter().take_while(|byte| **byte == b'/').count()..];
    Some((link, OsStr::from_bytes(rest).as_ref()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_keeps_its_final_slashes_and_dots() {
        for (path, above, written, last) in [
            ("a", "", "a", "a"),
            ("/a", "/", "a", "a"),
            ("a//b//", "a//", "b//", "b"),
            ("a/.", "a/", ".", "."),
        ] {
            assert_eq!(
                split_off_name(path.as_ref()),
                Some((above.as_ref(), written.as_ref(), last.as_ref()))
            );
        }
        assert_eq!(split_off_name("//".as_ref()), None);
    }

    #[test]
    fn only_a_processs_own_links_are_followed() {
        let link = |path: &'static str| own_link(path.as_ref(), 7);
        assert_eq!(link("/dev/stdout"), Some(("fd/1".into(), "".as_ref())));
        assert_eq!(
            link("/dev/fd/3//a/b"),
            Some(("fd/3".into(), "a/b".as_ref()))
        );
        assert_eq!(link("/proc/7/cwd/a"), Some(("cwd".into(), "a".as_ref())));
        for path in [
            "/proc/1/fd/3",
            "/proc/self/fd/../../1/fd/3",
            "/proc/self/maps",
            "/dev/null",
        ] {
            assert_eq!(link(path), None, "{path}");
        }
    }
}
