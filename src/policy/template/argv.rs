//! Parses `{field}` templates, and fills them in.

use serde_json::{Map, Value};

use super::error::{DefinitionError, ValueError};
use crate::config::Words;
use crate::model::plan::{MAX_ARGV_BYTES, argument_size};

#[derive(Debug, PartialEq)]
enum Piece {
    Literal(String),
    Field(String),
}

type Item = Vec<Piece>;

/// Groups of items. A group drops out whole when one of its fields is absent, and repeats for a
/// list.
#[derive(Debug)]
pub struct Argv {
    program: String,
    groups: Vec<Vec<Item>>,
}

/// One finished argument.
#[derive(Debug, Default)]
pub struct Rendered<'a> {
    pub text: String,
    pub fields: Vec<&'a str>,
    /// The field that had a say in how the argument begins.
    pub opened_by: Option<&'a str>,
    /// The length of the literal text before the first field.
    pub prefix: usize,
}

fn parse_item(template: &str) -> Result<Item, DefinitionError> {
    let mut pieces = Vec::new();
    let mut literal = String::new();
    let mut rest = template;
    while let Some(position) = rest.find(['{', '}']) {
        literal.push_str(&rest[..position]);
        rest = &rest[position..];
        if rest.starts_with("{{") || rest.starts_with("}}") {
            literal.push_str(&rest[..1]);
            rest = &rest[2..];
            continue;
        }
        let is_name = |name: &str| {
            !name.is_empty()
                && name
                    .chars()
                    .all(|c| c.is_alphanumeric() || "_-.".contains(c))
        };
        let field = rest
            .strip_prefix('{')
            .and_then(|rest| rest.split_once('}'))
            .filter(|(name, _)| is_name(name));
        let (name, after) = field.ok_or_else(|| DefinitionError::StrayBrace(template.into()))?;
        pieces.extend((!literal.is_empty()).then(|| Piece::Literal(std::mem::take(&mut literal))));
        pieces.push(Piece::Field(name.into()));
        rest = after;
    }
    literal.push_str(rest);
    pieces.extend((!literal.is_empty()).then_some(Piece::Literal(literal)));
    Ok(pieces)
}

fn fields_of(group: &[Item]) -> impl Iterator<Item = &str> {
    group.iter().flatten().filter_map(|piece| match piece {
        Piece::Field(name) => Some(name.as_str()),
        Piece::Literal(_) => None,
    })
}

impl Argv {
    pub fn parse(exec: &[Words]) -> Result<Self, DefinitionError> {
        let parse_group = |words: &Words| {
            words
                .as_slice()
                .iter()
                .map(|word| parse_item(word))
                .collect()
        };
        let groups: Vec<Vec<Item>> = exec.iter().map(parse_group).collect::<Result<_, _>>()?;
        match groups
            .first()
            .and_then(|group| group.first())
            .map(Vec::as_slice)
        {
            Some([Piece::Literal(program)]) => Ok(Self {
                program: program.clone(),
                groups,
            }),
            _ => Err(DefinitionError::PlaceholderInProgram),
        }
    }

    pub fn program(&self) -> &str {
        &self.program
    }

    pub fn fields(&self) -> impl Iterator<Item = &str> {
        self.groups.iter().flat_map(|group| fields_of(group))
    }

    pub fn fields_by_group(&self) -> impl Iterator<Item = Vec<&str>> {
        self.groups.iter().map(|group| fields_of(group).collect())
    }

    pub fn render(&self, values: &Map<String, Value>) -> Result<Vec<Rendered<'_>>, ValueError> {
        let mut rendered = Vec::new();
        let mut size = 0;
        for group in self
            .groups
            .iter()
            .filter(|group| fields_of(group).all(|field| values.contains_key(field)))
        {
            let repeats = fields_of(group)
                .find_map(|field| values[field].as_array())
                .map_or(1, Vec::len);
            for (index, item) in
                (0..repeats).flat_map(|index| group.iter().map(move |item| (index, item)))
            {
                let argument = render_item(item, |field| {
                    values[field].get(index).unwrap_or(&values[field])
                });
                size += argument_size(&argument.text);
                if size > MAX_ARGV_BYTES {
                    return Err(ValueError::TooLarge);
                }
                rendered.push(argument);
            }
        }
        Ok(rendered)
    }
}

fn render_item<'a, 'v>(item: &'a Item, value_of: impl Fn(&str) -> &'v Value) -> Rendered<'a> {
    let mut rendered = Rendered::default();
    for piece in item {
        match piece {
            Piece::Literal(text) => rendered.text.push_str(text),
            Piece::Field(field) => {
                if rendered.fields.is_empty() {
                    rendered.prefix = rendered.text.len();
                }
                if rendered.text.is_empty() {
                    rendered.opened_by = Some(field);
                }
                rendered.fields.push(field);
                push_value(&mut rendered.text, value_of(field));
            }
        }
    }
    rendered
}

fn push_value(text: &mut String, value: &Value) {
    match (value, value.as_f64().filter(|_| value.is_f64())) {
        (Value::String(string), _) => text.push_str(string),
        // Rust prints a float without an exponent, and a whole one without a fraction. Adding zero
        // unsigns -0.
        (_, Some(float)) => text.push_str(&(float + 0.0).to_string()),
        (other, _) => text.push_str(&other.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn render(exec: Value, values: Value) -> Vec<String> {
        let exec: Vec<Words> = serde_json::from_value(exec).unwrap();
        let argv = Argv::parse(&exec).unwrap();
        let rendered = argv.render(values.as_object().unwrap()).unwrap();
        rendered.into_iter().map(|argument| argument.text).collect()
    }

    #[test]
    fn a_value_stays_inside_its_argument_and_is_not_read_again() {
        let argv = render(
            json!(["x", "{{{a}}}", "{b}"]),
            json!({ "a": "{b} c", "b": 2.0 }),
        );
        assert_eq!(argv, ["x", "{{b} c}", "2"]);
    }

    #[test]
    fn a_group_drops_out_whole_and_repeats_whole() {
        let exec = json!(["x", ["-g", "{g}"], ["-n", "{n}"]]);
        assert_eq!(
            render(exec, json!({ "g": ["a", "b"] })),
            ["x", "-g", "a", "-g", "b"]
        );
    }
}
