//! Policy values that check themselves as they are read, so that an error carries its line.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::sync::OnceLock;
use std::time::Duration;

use indexmap::IndexMap;
use regex::Regex;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};

/// The largest whole number that JSON carries exactly.
pub const MAX_SAFE_INTEGER: u64 = (1 << 53) - 1;

/// Reads a quantity that is written as a bare number or as text with a unit.
struct Quantity<T>(&'static str, fn(&str) -> Result<T, String>);

impl<T> Visitor<'_> for Quantity<T> {
    type Value = T;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.0)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        self.1(text.trim()).map_err(|why| E::custom(format!("`{text}` is not {}: {why}", self.0)))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}

fn in_range(number: u128) -> Result<(), String> {
    match number {
        0 => Err("it must be above zero".into()),
        number if number > MAX_SAFE_INTEGER.into() => Err("it is too large".into()),
        _ => Ok(()),
    }
}

/// A length of time: "30s", "5m", or a number of seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, JsonSchema)]
pub struct Span(#[schemars(schema_with = "text_or_number")] pub Duration);

/// A number of bytes: "1MiB", "16kB", or a plain number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct Size(#[schemars(schema_with = "text_or_number")] pub u64);

fn text_or_number(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "type": ["string", "integer"], "minimum": 1 })
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Quantity("a duration such as \"30s\"", |text| {
            let seconds = text.parse().map(Duration::from_secs);
            let span = seconds.or_else(|_| humantime::parse_duration(text)).map_err(|e| e.to_string())?;
            in_range(span.as_millis()).map(|()| Self(span))
        }))
    }
}

impl Serialize for Span {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{}ms", self.0.as_millis()))
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Quantity("a size such as \"1MiB\"", |text| {
            let bytes = text.parse::<bytesize::ByteSize>()?.as_u64();
            in_range(bytes.into()).map(|()| Self(bytes))
        }))
    }
}

/// A regular expression. Its syntax is checked at once; it is compiled when first needed.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern {
    text: String,
    compiled: OnceLock<Option<Regex>>,
}

impl Pattern {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Reads patterns that ship with the binary, without checking their syntax.
    pub fn built_in<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Self>, D::Error> {
        let unchecked = |text: &String| Self { text: text.clone(), compiled: OnceLock::new() };
        Ok(Words::deserialize(deserializer)?.as_slice().iter().map(unchecked).collect())
    }

    /// Whether all of `word` matches. `None` if the pattern is too large to compile.
    pub fn matches(&self, word: &str) -> Option<bool> {
        let compiled = self.compiled.get_or_init(|| Regex::new(&format!(r"\A(?s:{})\z", self.text)).ok());
        Some(compiled.as_ref()?.is_match(word))
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match regex_syntax::parse(&text) {
            Ok(_) => Ok(Self { text, compiled: OnceLock::new() }),
            Err(error) => {
                let report = error.to_string();
                let why = report.rsplit("error: ").next().unwrap_or_default();
                Err(format!("`{text}` is not a regular expression: {why}"))
            }
        }
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.text
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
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
                        return Err(de::Error::custom(format!("`{key}` is given twice; keep one")));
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
