//! Keeps a result inside the 10 MiB that clients accept in one message, whatever the settings.

use super::Excerpt;

/// Output stands twice in a result, as text and in the structure. The rest is left for everything
/// else.
const MAX_OUTPUT_BYTES: usize = (5 << 20) - (256 << 10);
const LONGEST_ESCAPE: usize = 6;

/// At least what JSON makes of this byte.
fn escaped_size(byte: u8) -> u8 {
    let is_short =
        (byte == b'"') | (byte == b'\\') | (byte == b'\n') | (byte == b'\r') | (byte == b'\t');
    1 + u8::from(is_short) + u8::from((byte < 0x20) & !is_short) * 5
}

fn size_of(text: &str) -> usize {
    text.bytes()
        .map(|byte| usize::from(escaped_size(byte)))
        .sum()
}

/// At least `size_of`, and far quicker, since it looks at eight bytes at a time. Only a control
/// character can take more than two.
fn rough_size_of(text: &str) -> usize {
    const ONES: u64 = u64::MAX / 0xff;
    let (words, rest) = text.as_bytes().as_chunks();
    let mut controls = rest.len();
    for word in words {
        let word = u64::from_le_bytes(*word);
        let marks = (word.wrapping_sub(ONES * 0x20) & !word) >> 7 & ONES;
        controls += (marks.wrapping_mul(ONES) >> 56) as usize;
    }
    2 * text.len() + (LONGEST_ESCAPE - 2) * controls
}

/// How many of `bytes` fit in `budget` once escaped.
fn fitting(bytes: impl Iterator<Item = u8>, mut budget: usize) -> usize {
    bytes
        .map_while(|byte| {
            budget
                .checked_sub(escaped_size(byte).into())
                .map(|left| budget = left)
        })
        .count()
}

/// The most that this much output can take in a message.
pub fn at_most(output_bytes: usize) -> usize {
    2 * (output_bytes * LONGEST_ESCAPE).min(MAX_OUTPUT_BYTES)
}

/// Returns a note if it had to cut.
pub fn fit(output: &mut [Excerpt; 2]) -> Option<String> {
    if rough_size_of(&output[0].text) + rough_size_of(&output[1].text) <= MAX_OUTPUT_BYTES {
        return None;
    }
    let sizes = output.each_ref().map(|excerpt| size_of(&excerpt.text));
    if sizes[0] + sizes[1] <= MAX_OUTPUT_BYTES {
        return None;
    }
    for (stream, Excerpt { text, is_cut }) in output.iter_mut().enumerate() {
        let share = MAX_OUTPUT_BYTES - sizes[1 - stream].min(MAX_OUTPUT_BYTES / 2);
        if sizes[stream] > share {
            let head = text.floor_char_boundary(fitting(text.bytes(), share / 2));
            let tail = text.ceil_char_boundary(text.len() - fitting(text.bytes().rev(), share / 2));
            text.replace_range(
                head..tail,
                &format!("\n[… {} bytes left out …]\n", tail - head),
            );
            *is_cut = true;
        }
    }
    Some("The output was cut to fit the 10 MiB that clients accept in one message.".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_size_is_below_that_in_json() {
        let characters = || ('\0'..='\u{100}').chain(['€']);
        for (one, other) in characters().flat_map(|one| characters().map(move |other| (one, other)))
        {
            let text = String::from_iter([one, other]).repeat(5);
            let in_json = serde_json::to_string(&text).unwrap().len() - 2;
            assert!(
                rough_size_of(&text) >= size_of(&text) && size_of(&text) >= in_json,
                "{text:?}"
            );
        }
    }
}
