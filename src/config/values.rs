//! Policy values that check themselves as they are read, so that an error carries its line.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use std::time::Duration;

use indexmap::IndexMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};

/// The largest whole number that JSON carries exactly.
pub const MAX_SAFE_INTEGER: u64 = (1 << 53) - 1;

/// Reads a quantity that is written as a bare number or as text with a unit.
struct Quantity<T> {
    expected: &'static str,
    parse: fn(&str) -> Result<T, QuantityError>,
}

#[derive(Debug, thiserror::Error)]
enum QuantityError {
    #[error("it must be above zero")]
    Zero,
    #[error("it is too large")]
    TooLarge,
    #[error(transparent)]
    Duration(#[from] humantime::DurationError),
    #[error("{0}")]
    Size(String),
}

impl<T> Visitor<'_> for Quantity<T> {
    type Value = T;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.expected)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        let explain = |why| E::custom(format!("`{text}` is not {}: {why}", self.expected));
        (self.parse)(text.trim()).map_err(explain)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}

fn check_range(number: u128) -> Result<(), QuantityError> {
    match number {
        0 => Err(QuantityError::Zero),
        number if number > MAX_SAFE_INTEGER.into() => Err(QuantityError::TooLarge),
        _ => Ok(()),
    }
}

fn parse_span(text: &str) -> Result<Span, QuantityError> {
    let duration = match text.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => humantime::parse_duration(text)?,
    };
    check_range(duration.as_millis())?;
    Ok(Span(duration))
}

fn parse_size(text: &str) -> Result<Size, QuantityError> {
    let size: bytesize::ByteSize = text.parse().map_err(QuantityError::Size)?;
    check_range(size.as_u64().into())?;
    Ok(Size(size.as_u64()))
}

/// A length of time: "30s", "5m", or a number of seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, JsonSchema)]
pub struct Span(#[schemars(schema_with = "text_or_number")] pub Duration);

/// A number of bytes: "1MiB", "16kB", or a plain number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct Size(#[schemars(schema_with = "text_or_number")] pub u64);

/// A number of bytes, or 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct SizeOrZero(#[schemars(schema_with = "text_or_number_from_zero")] pub u64);

impl<'de> Deserialize<'de> for SizeOrZero {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Quantity {
            expected: "a size such as \"2GiB\", or 0",
            parse: |text| match parse_size(text) {
                Err(QuantityError::Zero) => Ok(Self(0)),
                parsed => parsed.map(|size| Self(size.0)),
            },
        })
    }
}

fn text_or_number_from_zero(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "type": ["string", "integer"], "minimum": 0 })
}

fn text_or_number(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "type": ["string", "integer"], "minimum": 1 })
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Quantity {
            expected: "a duration such as \"30s\"",
            parse: parse_span,
        })
    }
}

impl Serialize for Span {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{}ms", self.0.as_millis()))
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Quantity {
            expected: "a size such as \"1MiB\"",
            parse: parse_size,
        })
    }
}

/// One word, or a list of words.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Words {
    One(String),
    Many(Vec<String>),
}

impl Words {
    pub fn as_slice(&self) -> &[String] {
        match self {
            Self::One(word) => std::slice::from_ref(word),
            Self::Many(words) => words,
        }
    }

    pub fn as_mut_slice(&mut self) -> &mut [String] {
        match self {
            Self::One(word) => std::slice::from_mut(word),
            Self::Many(words) => words,
        }
    }
}

impl<'de> Deserialize<'de> for Words {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct WordsVisitor;
        impl<'de> Visitor<'de> for WordsVisitor {
            type Value = Words;

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("a quoted word, or a list of them")
            }

            fn visit_str<E>(self, word: &str) -> Result<Words, E> {
                Ok(Words::One(word.into()))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, words: A) -> Result<Words, A::Error> {
                Vec::deserialize(de::value::SeqAccessDeserializer::new(words)).map(Words::Many)
            }
        }
        deserializer.deserialize_any(WordsVisitor)
    }
}

/// A table that keeps its order and refuses a repeated key, which YAML would let replace the first.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Table<T>(pub IndexMap<String, T>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(IndexMap::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Table<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct TableVisitor<T>(PhantomData<T>);
        impl<'de, T: Deserialize<'de>> Visitor<'de> for TableVisitor<T> {
            type Value = Table<T>;

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("a table")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Table<T>, A::Error> {
                let mut table = IndexMap::new();
                while let Some(key) = entries.next_key::<String>()? {
                    if table.contains_key(&key) {
                        return Err(de::Error::custom(format!(
                            "`{key}` is given twice; keep one"
                        )));
                    }
                    table.insert(key, entries.next_value()?);
                }
                Ok(Table(table))
            }
        }
        deserializer.deserialize_map(TableVisitor(PhantomData))
    }
}

impl<T: JsonSchema> JsonSchema for Table<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("TableOf{}", T::schema_name()).into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "object", "additionalProperties": generator.subschema_for::<T>() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantity_is_a_bare_number_or_has_a_unit() {
        assert_eq!(parse_span("90").unwrap(), parse_span("1m 30s").unwrap());
        assert_eq!(parse_size("1024").unwrap(), parse_size("1KiB").unwrap());
    }

    #[test]
    fn a_quantity_is_above_zero_and_fits_in_json() {
        assert!(matches!(parse_span("0s"), Err(QuantityError::Zero)));
        assert!(matches!(parse_span("10us"), Err(QuantityError::Zero)));
        assert!(matches!(
            parse_size("9007199254740992"),
            Err(QuantityError::TooLarge)
        ));
    }
}
