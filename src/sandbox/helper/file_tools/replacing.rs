//! `file_edit` on bytes. LF and CRLF match each other, and all outside a match stays as it was.

use std::collections::HashMap;

use memchr::memmem;

use super::reading::numbered;

const MAX_NAMED_MATCHES: usize = 5;
const MAX_SHOWN_LINES: usize = 30;
const MAX_COMPARED_LINES: usize = 20_000;
const MAX_COMPARED_BYTES: usize = 200;
const LEAST_LIKENESS: f64 = 0.4;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Mismatch {
    #[error("`old` is not in it, nor is anything like it. Read it again")]
    Absent,
    #[error("`old` is not in it. The nearest text is:\n{}", .0.trim_end_matches('\n'))]
    Near(String),
    #[error(
        "`old` is in it {count} times, first at lines {lines:?}. Give more of the text, or \"all\":true"
    )]
    Ambiguous { count: usize, lines: Vec<usize> },
    #[error("the result would be too large")]
    Oversized,
}

#[derive(Debug)]
pub struct Edited {
    pub content: Vec<u8>,
    pub count: usize,
    pub first_line: usize,
}

/// Also returns where in the result a CR was taken out.
fn with_lf(text: &[u8]) -> (Vec<u8>, Vec<usize>) {
    let (mut plain, mut taken, mut done) = (Vec::with_capacity(text.len()), Vec::new(), 0);
    for at in memmem::find_iter(text, b"\r\n") {
        plain.extend_from_slice(&text[done..at]);
        taken.push(plain.len());
        done = at + 1;
    }
    plain.extend_from_slice(&text[done..]);
    (plain, taken)
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|byte| *byte == b'\n')
}

/// `old` must not be empty.
pub fn replace(
    content: &[u8],
    old: &[u8],
    new: &[u8],
    all: bool,
    most_bytes: usize,
) -> Result<Edited, Mismatch> {
    let (plain, taken) = with_lf(content);
    let (old, with_plain_endings) = (with_lf(old).0, with_lf(new).0);
    let line_at = |at: usize| memchr::memchr_iter(b'\n', &plain[..at]).count() + 1;
    let finder = memmem::Finder::new(&old);
    let first = finder.find(&plain).ok_or_else(|| nearest(&plain, &old))?;
    let count = finder.find_iter(&plain).count();
    // Two matches may overlap, and then either could be meant.
    if !all && let Some(next) = finder.find(&plain[first + 1..]) {
        let mut places: Vec<_> = finder.find_iter(&plain).take(MAX_NAMED_MATCHES).collect();
        places.resize(places.len().max(2), first + 1 + next);
        return Err(Mismatch::Ambiguous {
            count: count.max(2),
            lines: places.into_iter().map(line_at).collect(),
        });
    }

    let with_crlf = with_plain_endings
        .split(|byte| *byte == b'\n')
        .collect::<Vec<_>>()
        .join(&b"\r\n"[..]);
    let in_content = |at: usize| at + taken.partition_point(|place| *place < at);
    // New text ends its lines as the line does that it goes in, or else the one before.
    let mut endings = memchr::memchr_iter(b'\n', &plain).peekable();
    let mut passed = None;
    let (mut edited, mut done) = (Vec::with_capacity(content.len()), 0);
    for at in finder.find_iter(&plain) {
        while let Some(ending) = endings.next_if(|ending| *ending < at) {
            passed = Some(ending);
        }
        edited.extend_from_slice(&content[done..in_content(at)]);
        edited.extend_from_slice(match endings.peek().or(passed.as_ref()) {
            Some(ending) if taken.binary_search(ending).is_ok() => &with_crlf,
            Some(_) => &with_plain_endings,
            None => new,
        });
        done = in_content(at + old.len());
        if edited.len() > most_bytes {
            return Err(Mismatch::Oversized);
        }
    }
    edited.extend_from_slice(&content[done..]);
    Ok(Edited {
        content: edited,
        count,
        first_line: line_at(first),
    })
}

/// The place where most of the wanted lines are, blanks aside. Failing that, the likeliest line.
fn nearest(text: &[u8], old: &[u8]) -> Mismatch {
    let wanted = lines(old)
        .map(<[u8]>::trim_ascii)
        .enumerate()
        .filter(|(_, line)| !line.is_empty());
    let wanted: HashMap<_, _> = wanted.map(|(index, line)| (line, index)).collect();
    let mut votes = HashMap::<usize, usize>::new();
    let known = lines(text)
        .enumerate()
        .filter_map(|(number, line)| Some((number, wanted.get_key_value(line.trim_ascii())?)));
    for (number, (line, index)) in known.take(MAX_COMPARED_LINES) {
        *votes.entry(number.saturating_sub(*index)).or_default() += line.len();
    }
    let by_likeness = || {
        let (longest, index) = wanted
            .iter()
            .max_by_key(|(line, index)| (line.len(), **index))?;
        let start = |line: &[u8]| {
            String::from_utf8_lossy(&line[..line.len().min(MAX_COMPARED_BYTES)]).into_owned()
        };
        let longest = start(longest);
        let scored = lines(text)
            .take(MAX_COMPARED_LINES)
            .map(|line| strsim::sorensen_dice(&start(line), &longest));
        let (number, likeness) = scored
            .enumerate()
            .max_by(|one, other| one.1.total_cmp(&other.1))?;
        (likeness >= LEAST_LIKENESS).then(|| number.saturating_sub(*index))
    };
    let most_voted = votes
        .into_iter()
        .max_by_key(|(start, votes)| (*votes, usize::MAX - start));
    let Some(start) = most_voted.map(|(start, _)| start).or_else(by_likeness) else {
        return Mismatch::Absent;
    };
    let shown = lines(text)
        .zip(1..)
        .skip(start)
        .take(lines(old).count().min(MAX_SHOWN_LINES));
    Mismatch::Near(shown.map(|(line, number)| numbered(number, line)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edit(content: &str, old: &str, new: &str, all: bool) -> Result<String, Mismatch> {
        let edited = replace(content.as_bytes(), old.as_bytes(), new.as_bytes(), all, 100)?;
        Ok(String::from_utf8(edited.content).unwrap())
    }

    #[test]
    fn each_line_keeps_its_own_ending() {
        for (content, old, new, edited) in [
            ("a\r\nb\r\nc", "a\nb", "x\ny\nz", "x\r\ny\r\nz\r\nc"),
            ("a\r\nb\r\n", "\nb\n", "\n", "a\r\n"),
            ("a\nb\n", "a\r\n", "x\r\n", "x\nb\n"),
            ("a\r\na\na", "a", "x\ny", "x\r\ny\r\nx\ny\nx\ny"),
            ("a\r\nb", "b", "b\nc", "a\r\nb\r\nc"),
        ] {
            assert_eq!(edit(content, old, new, true).unwrap(), edited);
        }
    }

    #[test]
    fn overlapping_matches_are_two() {
        let lines = vec![1, 2];
        assert_eq!(
            edit("a\na\na\n", "a\na\n", "", false),
            Err(Mismatch::Ambiguous { count: 2, lines })
        );
    }

    #[test]
    fn a_miss_shows_the_nearest_lines() {
        let content = "}\nfn one() {\n\treturn 1;\n}\n";
        let near = |text: &str| Err(Mismatch::Near(text.into()));
        assert_eq!(
            edit(content, "fn one() {\n  return 1;", "", false),
            near("2\tfn one() {\n3\t\treturn 1;\n")
        );
        assert_eq!(
            edit(content, "return 2;", "", false),
            near("3\t\treturn 1;\n")
        );
        assert_eq!(edit(content, "zzz", "", false), Err(Mismatch::Absent));
        assert_eq!(
            edit(content, "n", &"x".repeat(60), true),
            Err(Mismatch::Oversized)
        );
    }
}
