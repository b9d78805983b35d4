//! The input of built-in tools: flat schemas, and decoding that forgives how clients mangle values.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::text::{self, quote};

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
    Field { name, kind, description, also_known_as }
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
    [("type".into(), "object".into()), ("properties".into(), properties.into())].into_iter().chain(required).collect()
}

pub fn is_unused(value: &Value) -> bool {
    value.is_null() || value == "" || value.as_array().is_some_and(Vec::is_empty)
}

/// Reads each value by its field's declared type.
pub fn decode<T: DeserializeOwned>(fields: &[Field], mut arguments: Map<String, Value>) -> Result<T, String> {
    arguments.retain(|_, value| !is_unused(value));
    if let Some(unknown) = arguments.keys().find(|name| !fields.iter().any(|field| field.name == *name)) {
        return Err(unknown_field(fields, unknown, &arguments));
    }
    for field in fields {
        if let Some(value) = arguments.get_mut(field.name) {
            *value =
                coerce(field.kind, value.take()).map_err(|wanted| format!("`{}` must be {wanted}.", field.name))?;
        }
    }
    serde_json::from_value(arguments.into()).map_err(|error| format!("Invalid arguments: {error}."))
}

fn coerce(kind: Kind, value: Value) -> Result<Value, String> {
    let as_text = |value| match value {
        Value::String(_) => Some(value),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string().into()),
        _ => None,
    };
    let parsed = |value: Value| {
        let short_text = value.as_str().filter(|text| text.len() < 64);
        short_text.and_then(|text| serde_json::from_str(&text.to_lowercase()).ok()).unwrap_or(value)
    };
    match kind {
        Kind::Text => as_text(value).ok_or("a string".into()),
        Kind::Choice(choices) => {
            let choice = choices
                .iter()
                .find(|choice| value.as_str().is_some_and(|text| text.trim().eq_ignore_ascii_case(choice)));
            choice.map(|choice| (*choice).into()).ok_or_else(|| format!("one of: {}", text::list(choices)))
        }
        Kind::List => {
            let items = if let Value::Array(items) = value { items.into_iter().map(as_text).collect() } else { None };
            items.map(Value::Array).ok_or(r#"a list of strings, such as ["ls", "-la"]"#.into())
        }
        Kind::Number => Some(parsed(value)).filter(Value::is_number).ok_or("a number, such as 30".into()),
        Kind::Integer => {
            let whole = parsed(value).as_f64().filter(|number| number.fract() == 0.0);
            whole.map(|number| (number as i64).into()).ok_or("a whole number".into())
        }
        Kind::Flag => Some(parsed(value)).filter(Value::is_boolean).ok_or("true or false".into()),
    }
}

fn unknown_field(fields: &[Field], unknown: &str, arguments: &Map<String, Value>) -> String {
    let names = || fields.iter().map(|field| field.name);
    let by_alias = fields.iter().find(|field| field.also_known_as.contains(&unknown)).map(|field| field.name);
    let likely = by_alias.or_else(|| {
        text::nearest(unknown, names()).filter(|near| strsim::jaro_winkler(near, &text::clip(unknown, 64)) > 0.85)
    });
    let start = format!("There is no field {}, and nothing ran.", quote(unknown));
    let Some(meant) = likely.filter(|meant| !arguments.contains_key(*meant)) else {
        return format!("{start} The fields are: {}.", text::list(names()));
    };
    let renamed =
        |(name, value): (&String, &Value)| (if name == unknown { meant } else { name }.to_owned(), value.clone());
    format!("{start} Use `{meant}`{}", corrected(&arguments.iter().map(renamed).collect::<Map<_, _>>().into()))
}

/// The end of a sentence, with the call to make if that is short enough to show.
pub fn corrected(call: &Value) -> String {
    Some(call.to_string())
        .filter(|call| call.len() <= 400)
        .map_or(".".into(), |call| format!(": {}", text::visible(&call)))
}
