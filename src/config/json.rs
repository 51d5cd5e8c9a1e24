//! A JSON tree that borrows its text, keeps repeated keys, and is bounded in size.
//!
//! `serde_json::Value` drops a repeated key silently, and 8 MiB of `[0,0,…]` would grow to 128 MiB
//! in it.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde::{Serialize, Serializer};

use super::error::{ConfigError, Result};

pub const MAX_BYTES: usize = 8 << 20;
const MAX_VALUES: usize = 300_000;

#[derive(Clone, Debug, PartialEq)]
pub enum Json<'a> {
    Null,
    Bool(bool),
    Number(f64),
    Text(Cow<'a, str>),
    List(Vec<Json<'a>>),
    Object(Vec<(Cow<'a, str>, Json<'a>)>),
}

impl<'a> Json<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Json<'a>> {
        if bytes.len() > MAX_BYTES {
            return Err(ConfigError::TooLarge);
        }
        let mut reader = serde_json::Deserializer::from_slice(bytes);
        let json = Budget(&Cell::new(MAX_VALUES)).deserialize(&mut reader)?;
        reader.end()?;
        Ok(json)
    }

    /// None unless it is an object.
    pub fn members(&self) -> &[(Cow<'a, str>, Json<'a>)] {
        match self {
            Json::Object(members) => members,
            _ => &[],
        }
    }
}

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, writer: S) -> std::result::Result<S::Ok, S::Error> {
        match self {
            Json::Null => writer.serialize_unit(),
            Json::Bool(value) => writer.serialize_bool(*value),
            Json::Number(value) => writer.serialize_f64(*value),
            Json::Text(text) => writer.serialize_str(text),
            Json::List(items) => writer.collect_seq(items),
            Json::Object(members) => writer.collect_map(members.iter().map(|it| (&it.0, &it.1))),
        }
    }
}

/// How many more values may be read.
#[derive(Clone, Copy)]
struct Budget<'b>(&'b Cell<usize>);

impl Budget<'_> {
    fn spend<E: Error>(self, values: usize) -> std::result::Result<(), E> {
        let left =
            self.0.get().checked_sub(values).ok_or_else(|| {
                E::custom(format_args!("more than the limit of {MAX_VALUES} values"))
            })?;
        self.0.set(left);
        Ok(())
    }
}

type Parsed<'a, E> = std::result::Result<Json<'a>, E>;

impl<'a> DeserializeSeed<'a> for Budget<'_> {
    type Value = Json<'a>;

    fn deserialize<D: Deserializer<'a>>(self, reader: D) -> Parsed<'a, D::Error> {
        self.spend::<D::Error>(1)?;
        let json = reader.deserialize_any(self)?;
        if let Json::Text(text) = &json {
            // Each comma counts as a value, because the string may later be split into a list.
            self.spend::<D::Error>(text.matches(',').count())?;
        }
        Ok(json)
    }
}

impl<'a> Visitor<'a> for Budget<'_> {
    type Value = Json<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Parsed<'a, E> {
        Ok(Json::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Parsed<'a, E> {
        Ok(Json::Bool(value))
    }

    fn visit_i64<E>(self, value: i64) -> Parsed<'a, E> {
        Ok(Json::Number(value as f64))
    }

    fn visit_u64<E>(self, value: u64) -> Parsed<'a, E> {
        Ok(Json::Number(value as f64))
    }

    fn visit_f64<E>(self, value: f64) -> Parsed<'a, E> {
        Ok(Json::Number(value))
    }

    fn visit_borrowed_str<E>(self, text: &'a str) -> Parsed<'a, E> {
        Ok(Json::Text(text.into()))
    }

    fn visit_str<E>(self, text: &str) -> Parsed<'a, E> {
        Ok(Json::Text(text.to_owned().into()))
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut list: A) -> Parsed<'a, A::Error> {
        let mut items = Vec::with_capacity(1);
        while let Some(item) = list.next_element_seed(self)? {
            items.push(item);
        }
        items.shrink_to_fit();
        Ok(Json::List(items))
    }

    fn visit_map<A: MapAccess<'a>>(self, mut object: A) -> Parsed<'a, A::Error> {
        let mut members = Vec::with_capacity(1);
        while let Some((Json::Text(key), value)) = object.next_entry_seed(self, self)? {
            members.push((key, value));
        }
        members.shrink_to_fit();
        Ok(Json::Object(members))
    }
}
