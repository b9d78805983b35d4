//! A template tool's input schema: closed, flat, and in step with the command's placeholders.

use std::sync::OnceLock;

use jsonschema::{PatternOptions, Validator};
use serde_json::{Map, Value, json};

use super::argv::Argv;
use super::error::{SchemaError, ValueError};
use crate::model::text;

pub const SCALARS: [&str; 4] = ["string", "number", "integer", "boolean"];
const ROOT_KEYS: [&str; 8] = [
    "$schema",
    "$comment",
    "title",
    "description",
    "type",
    "properties",
    "required",
    "additionalProperties",
];
const PLAIN_FIELD_KEYS: [&str; 5] = ["type", "title", "description", "$comment", "items"];
const CONSTRAINT_KEYS: [&str; 16] = [
    "enum",
    "const",
    "default",
    "examples",
    "format",
    "pattern",
    "minLength",
    "maxLength",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minItems",
    "maxItems",
    "uniqueItems",
];

#[derive(Debug)]
pub struct Schema {
    json: Map<String, Value>,
    /// Building one is slow, so it waits until a value needs more than a look at its type.
    validator: OnceLock<Result<Validator, SchemaError>>,
    has_constraints: bool,
}

impl Schema {
    pub fn new(given: Option<Map<String, Value>>, argv: &Argv) -> Result<Self, SchemaError> {
        let mut json = given.unwrap_or_else(|| inferred(argv));
        json.entry("properties").or_insert_with(|| json!({}));
        let mut schema = Self {
            json,
            validator: OnceLock::new(),
            has_constraints: false,
        };
        schema.has_constraints = schema.check_shape(argv)?;
        if schema.has_constraints {
            schema.check_defaults()?;
        }
        Ok(schema)
    }

    pub fn as_json(&self) -> &Map<String, Value> {
        &self.json
    }

    fn properties(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.json["properties"].as_object().into_iter().flatten()
    }

    fn required(&self) -> impl Iterator<Item = &Value> {
        self.json
            .get("required")
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
    }

    /// The schema of a field's value, or of each item if it is a list.
    fn scalar(&self, field: &str) -> &Value {
        let property = &self.json["properties"][field];
        property.get("items").unwrap_or(property)
    }

    pub fn holds_text(&self, field: &str) -> bool {
        self.scalar(field)["type"] == "string"
    }

    /// Whether the owner listed every value that the field can take.
    pub fn is_pinned(&self, field: &str) -> bool {
        ["enum", "const"]
            .iter()
            .any(|key| self.scalar(field).get(key).is_some())
    }

    /// Returns whether any field has more to it than a type.
    fn check_shape(&self, argv: &Argv) -> Result<bool, SchemaError> {
        if let Some(key) = self
            .json
            .keys()
            .find(|key| !ROOT_KEYS.contains(&key.as_str()))
        {
            return Err(SchemaError::NotFlat(key.clone()));
        }
        let is_closed = self.json.get("type") == Some(&json!("object"))
            && self.json.get("additionalProperties") == Some(&json!(false))
            && self.json["properties"].is_object()
            && self.json.get("required").is_none_or(Value::is_array);
        if !is_closed {
            return Err(SchemaError::NotClosed);
        }
        let is_declared = |field: &str| self.json["properties"].get(field).is_some();
        let mut named = argv.fields().chain(
            self.required()
                .map(|name| name.as_str().unwrap_or_default()),
        );
        if let Some(field) = named.find(|field| !is_declared(field)) {
            return Err(SchemaError::UndeclaredField(field.into()));
        }
        for mut fields in argv.fields_by_group() {
            fields.retain(|field| self.json["properties"][*field]["type"] == "array");
            if let Some(other) = fields.iter().find(|field| **field != fields[0]) {
                return Err(SchemaError::TwoLists(fields[0].into(), (*other).into()));
            }
        }
        self.properties().try_fold(false, |any, (name, property)| {
            if !argv.fields().any(|field| field == name) {
                return Err(SchemaError::UnusedField(name.clone()));
            }
            Ok(check_field(name, property)? || any)
        })
    }

    fn check_defaults(&self) -> Result<(), SchemaError> {
        self.validator()?;
        for (name, property) in self.properties() {
            if let Some(default) = property.get("default") {
                build(property)?
                    .validate(default)
                    .map_err(|error| SchemaError::BadDefault {
                        field: name.clone(),
                        reason: error.to_string(),
                    })?;
            }
        }
        Ok(())
    }

    fn validator(&self) -> Result<&Validator, SchemaError> {
        self.validator
            .get_or_init(|| build(&Value::Object(self.json.clone())))
            .as_ref()
            .map_err(SchemaError::clone)
    }

    /// The client's values, checked, with defaults filled in.
    pub fn accept(&self, mut values: Map<String, Value>) -> Result<Map<String, Value>, ValueError> {
        for (name, property) in self.properties() {
            if let Some(default) = property
                .get("default")
                .filter(|_| !values.contains_key(name))
            {
                values.insert(name.clone(), default.clone());
            }
        }
        let is_plain_text = |(name, value): (&String, &Value)| {
            value.is_string() && self.json["properties"][name]["type"] == "string"
        };
        let is_complete = || {
            self.required()
                .all(|name| values.contains_key(name.as_str().unwrap_or_default()))
        };
        if !self.has_constraints && values.iter().all(is_plain_text) && is_complete() {
            return Ok(values);
        }
        let values = Value::Object(values);
        if let Err(error) = self.validator()?.validate(&values) {
            let place = error.instance_path().as_str().trim_start_matches('/');
            let show = |(name, property): (&String, &Value)| {
                format!("{name} ({})", property["type"].as_str().unwrap_or_default())
            };
            let reason = error.masked_with("the value").to_string();
            return Err(ValueError::Invalid {
                field: (!place.is_empty()).then(|| place.into()),
                reason: text::visible(&text::clip(&reason, 400)).into(),
                fields: text::list(self.properties().map(show)),
            });
        }
        Ok(serde_json::from_value(values).unwrap_or_default())
    }
}

fn inferred(argv: &Argv) -> Map<String, Value> {
    let properties: Map<_, _> = argv
        .fields()
        .map(|field| (field.to_owned(), json!({ "type": "string" })))
        .collect();
    let required: Vec<_> = properties.keys().cloned().collect();
    Map::from_iter([
        ("type".into(), "object".into()),
        ("properties".into(), properties.into()),
        ("required".into(), required.into()),
        ("additionalProperties".into(), false.into()),
    ])
}

fn check_field(name: &str, property: &Value) -> Result<bool, SchemaError> {
    let scalar = if property["type"] == "array" {
        &property["items"]
    } else {
        property
    };
    if !SCALARS.iter().any(|kind| scalar["type"] == *kind) || scalar.get("items").is_some() {
        return Err(SchemaError::BadType(name.into()));
    }
    let keys = [property, scalar]
        .into_iter()
        .filter_map(Value::as_object)
        .flat_map(Map::keys);
    let mut extra = keys
        .map(String::as_str)
        .filter(|key| !PLAIN_FIELD_KEYS.contains(key))
        .peekable();
    let has_constraints = extra.peek().is_some();
    match extra.find(|key| !CONSTRAINT_KEYS.contains(key)) {
        Some(key) => {
            let nearest = text::nearest(key, CONSTRAINT_KEYS.into_iter().chain(PLAIN_FIELD_KEYS))
                .unwrap_or_default();
            Err(SchemaError::UnknownKey {
                field: name.into(),
                key: key.into(),
                nearest,
            })
        }
        None => Ok(has_constraints),
    }
}

fn build(schema: &Value) -> Result<Validator, SchemaError> {
    // The default engine backtracks, so a client's text could make it run for ever.
    let options = jsonschema::draft202012::options().with_pattern_options(PatternOptions::regex());
    options
        .build(schema)
        .map_err(|error| SchemaError::Invalid(error.to_string()))
}
