//! Reads a dotenv file for its keys.

const MAX_KEY_NAME_BYTES: usize = 64;

/// Comments and other lines are left out, since an old secret is often kept in one.
pub fn without_values(text: &str, reveal: &[String]) -> String {
    let mut shown =
        String::from("# Its keys follow. `sandbox.reveal` shows the values of harmless ones.\n");
    let mut rest = text;
    let mut is_in_armour = false;
    while !rest.is_empty() {
        let line = rest.split_inclusive('\n').next().unwrap_or(rest);
        let mut length = line.len();
        if let Some((key, value)) = assignment(line).filter(|_| !is_in_armour) {
            let start = line.len() - value.len();
            length = start + value_length(&rest[start..]);
            // What follows a value on its line may be a comment, or another command.
            match plain_value(&rest[start..length])
                .filter(|_| reveal.iter().any(|name| name == key))
            {
                Some(value) => shown += &format!("{key}={value}\n"),
                None => shown += &format!("# {key}\n"),
            }
        }
        let (passed, next) = rest.split_at(length);
        is_in_armour =
            (is_in_armour || passed.contains("-----BEGIN")) && !passed.contains("-----END");
        rest = next;
    }
    shown
}

/// The key of a line that sets one, and all that follows its `=`.
fn assignment(line: &str) -> Option<(&str, &str)> {
    let (key, value) = line.split_once('=')?;
    let key = key.trim();
    let key = key.strip_prefix("export ").unwrap_or(key).trim();
    let is_name = key.len() <= MAX_KEY_NAME_BYTES
        && key.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && key
            .chars()
            .all(|each| each.is_ascii_alphanumeric() || "_.-".contains(each));
    // The last line of a value in base64 looks like a key that is set to nothing.
    let is_padding =
        value.trim().trim_start_matches('=').is_empty() && key.contains(char::is_lowercase);
    (is_name && !is_padding).then_some((key, value.trim_start_matches([' ', '\t'])))
}

/// Where a value in quotes ends, if it is one.
fn closing_quote(value: &str) -> Option<usize> {
    let quote = value
        .chars()
        .next()
        .filter(|first| "\"'`".contains(*first))?;
    let mut is_escaped = false;
    let end = value[1..].find(|each| {
        let closes = each == quote && !is_escaped;
        is_escaped = each == '\\' && !is_escaped;
        closes
    });
    Some(end.map_or(value.len(), |end| end + 2))
}

/// As far as the end of its last line.
fn value_length(value: &str) -> usize {
    let mut length = closing_quote(value).unwrap_or(0);
    for line in value[length..].split_inclusive('\n') {
        length += line.len();
        if !line.trim_end().ends_with('\\') {
            break;
        }
    }
    length
}

fn plain_value(value: &str) -> Option<&str> {
    match closing_quote(value) {
        // A quote that is left open takes in other keys' lines.
        Some(end) => Some(&value[..end]).filter(|quoted| !quoted.contains('\n')),
        None => value.split(['#', ';', '\n']).next().map(str::trim),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(text: &str) -> String {
        let stand_in = without_values(text, &["PORT".into(), "NAME".into()]);
        stand_in.lines().skip(1).collect::<Vec<_>>().join("|")
    }

    #[test]
    fn a_dotenv_file_shows_its_keys_and_only_revealed_values() {
        for (text, expected) in [
            (
                "PORT = 80 # was hunter2\r\nexport A=hunter2\r\n",
                "PORT=80|# A",
            ),
            (
                "NAME=\"a # b\" hunter2\n# OLD=hunter2\nB=",
                "NAME=\"a # b\"|# B",
            ),
            ("A=\"one\\\"\nPORT=hunter2\n\"\nPORT=1", "# A|PORT=1"),
            (
                "A=-----BEGIN KEY-----\nHUNTER2=\n-----END KEY-----\nB=1",
                "# A|# B",
            ),
            ("A=one\\\nPORT=hunter2\nhunter2==\n", "# A"),
            ("NAME=\"open\nA=hunter2\"\n", "# NAME"),
        ] {
            assert_eq!(shown(text), expected, "{text}");
        }
    }
}
