//! The input of built-in tools: flat schemas, and decoding that forgives how clients mangle values.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::ArgumentError;
use crate::model::text;

/// From this likeness on, an unknown name is taken for a slip.
const SLIP_LIKENESS: f64 = 0.85;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Text,
    Choice(&'static [&'static str]),
    List,
    Number,
    Integer,
    Flag,
}

pub struct Field {
    name: &'static str,
    kind: Kind,
    description: &'static str,
    /// What other tools call it.
    also_known_as: &'static [&'static str],
}

pub const fn field(
    name: &'static str,
    kind: Kind,
    description: &'static str,
    also_known_as: &'static [&'static str],
) -> Field {
    Field {
        name,
        kind,
        description,
        also_known_as,
    }
}

pub fn schema(fields: &[Field], required: &[&str]) -> Map<String, Value> {
    let property = |field: &Field| {
        let mut schema = match field.kind {
            Kind::Text => json!({ "type": "string" }),
            Kind::Choice(choices) => json!({ "type": "string", "enum": choices }),
            Kind::List => json!({ "type": "array", "items": { "type": "string" } }),
            Kind::Number => json!({ "type": "number" }),
            Kind::Integer => json!({ "type": "integer" }),
            Kind::Flag => json!({ "type": "boolean" }),
        };
        if !field.description.is_empty() {
            schema["description"] = field.description.into();
        }
        (field.name.to_owned(), schema)
    };
    let properties: Map<_, _> = fields.iter().map(property).collect();
    let required = (!required.is_empty()).then(|| ("required".into(), required.into()));
    [
        ("type".into(), "object".into()),
        ("properties".into(), properties.into()),
    ]
    .into_iter()
    .chain(required)
    .collect()
}

pub fn is_unused(value: &Value) -> bool {
    value.is_null() || value == "" || value.as_array().is_some_and(Vec::is_empty)
}

/// Reads each value by its field's declared type.
pub fn decode<T: DeserializeOwned>(
    fields: &[Field],
    mut arguments: Map<String, Value>,
) -> Result<T, ArgumentError> {
    arguments.retain(|_, value| !is_unused(value));
    if let Some(unknown) = arguments
        .keys()
        .find(|name| !fields.iter().any(|field| field.name == *name))
    {
        return Err(unknown_field(fields, unknown, &arguments));
    }
    for field in fields {
        if let Some(value) = arguments.get_mut(field.name) {
            let wrong_type = || ArgumentError::WrongType {
                field: field.name,
                wanted: field.kind.describe(),
            };
            *value = field.kind.coerce(value.take()).ok_or_else(wrong_type)?;
        }
    }
    Ok(serde_json::from_value(arguments.into())?)
}

impl Kind {
    fn describe(self) -> String {
        match self {
            Self::Text => "a string".into(),
            Self::Choice(choices) => format!("one of: {}", text::list(choices)),
            Self::List => r#"a list of strings, such as ["ls", "-la"]"#.into(),
            Self::Number => "a number, such as 30".into(),
            Self::Integer => "a whole number".into(),
            Self::Flag => "true or false".into(),
        }
    }

    fn coerce(self, value: Value) -> Option<Value> {
        match self {
            Self::Text => as_text(value),
            Self::Choice(choices) => {
                let given = value.as_str()?.trim();
                choices
                    .iter()
                    .find(|choice| given.eq_ignore_ascii_case(choice))
                    .map(|choice| (*choice).into())
            }
            Self::List => match value {
                Value::Array(items) => items.into_iter().map(as_text).collect(),
                _ => None,
            },
            Self::Number => Some(unquoted(value)).filter(Value::is_number),
            Self::Integer => {
                let whole = unquoted(value)
                    .as_f64()
                    .filter(|number| number.fract() == 0.0)?;
                Some((whole as i64).into())
            }
            Self::Flag => Some(unquoted(value)).filter(Value::is_boolean),
        }
    }
}

fn as_text(value: Value) -> Option<Value> {
    match value {
        Value::String(_) => Some(value),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string().into()),
        _ => None,
    }
}

/// A number or a boolean that arrived as a string.
fn unquoted(value: Value) -> Value {
    let short_text = value.as_str().filter(|text| text.len() < 64);
    short_text
        .and_then(|text| serde_json::from_str(&text.to_lowercase()).ok())
        .unwrap_or(value)
}

fn unknown_field(fields: &[Field], unknown: &str, arguments: &Map<String, Value>) -> ArgumentError {
    let known: Vec<_> = fields.iter().map(|field| field.name).collect();
    let by_alias = fields
        .iter()
        .find(|field| field.also_known_as.contains(&unknown));
    let is_close =
        |near: &&str| strsim::jaro_winkler(near, &text::clip(unknown, 64)) > SLIP_LIKENESS;
    let by_spelling = || text::nearest(unknown, known.iter().copied()).filter(is_close);
    let likely = by_alias.map(|field| field.name).or_else(by_spelling);
    let Some(meant) = likely.filter(|meant| !arguments.contains_key(*meant)) else {
        return ArgumentError::UnknownField {
            name: unknown.into(),
            known,
        };
    };
    let renamed = |(name, value): (&String, &Value)| {
        (
            if name == unknown { meant } else { name }.to_owned(),
            value.clone(),
        )
    };
    ArgumentError::MisnamedField {
        name: unknown.into(),
        meant,
        corrected: arguments.iter().map(renamed).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIELDS: [Field; 3] = [
        field("directory", Kind::Text, "", &["cwd"]),
        field("timeout", Kind::Number, "", &[]),
        field("background", Kind::Flag, "", &[]),
    ];

    fn decoded(arguments: Value) -> Result<Value, ArgumentError> {
        decode(&FIELDS, serde_json::from_value(arguments).unwrap())
    }

    #[test]
    fn quoted_values_are_read_and_unused_ones_dropped() {
        let arguments =
            json!({ "timeout": "1.5", "background": "True", "directory": "", "other": null });
        assert_eq!(
            decoded(arguments).unwrap(),
            json!({ "timeout": 1.5, "background": true })
        );
    }

    #[test]
    fn another_tools_name_for_a_field_gets_the_corrected_call() {
        let error = decoded(json!({ "cwd": "src" })).unwrap_err();
        assert!(
            error
                .to_string()
                .ends_with(r#"Use `directory`: {"directory":"src"}"#),
            "{error}"
        );
    }
}
