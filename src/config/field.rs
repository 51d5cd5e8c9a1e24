//! Reads values as leniently as users' files need: they were written for Go's decoder, often by a
//! template. Keys match in any letter case, `null` and `""` are absent, numbers and booleans may be
//! quoted, and a comma-separated string is a list.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;

use super::error::{ConfigError, Result};
use super::json::Json;
use crate::address::Address;

/// A value and where it stands in the configuration, for messages.
#[derive(Clone)]
pub struct Field<'a> {
    pub path: String,
    pub json: &'a Json<'a>,
}

impl<'a> Field<'a> {
    pub fn root(json: &'a Json<'a>) -> Result<Field<'a>> {
        let root = Field {
            path: String::new(),
            json,
        };
        drop(root.members()?);
        Ok(root)
    }

    pub fn invalid(&self, problem: impl Into<String>) -> ConfigError {
        let path = match self.path.as_str() {
            "" => "the configuration",
            path => path,
        };
        ConfigError::invalid(path, problem)
    }

    fn members(
        &self,
    ) -> Result<impl DoubleEndedIterator<Item = (&'a str, &'a Json<'a>)> + use<'a>> {
        match self.json {
            Json::Object(members) => Ok(members.iter().map(|(key, value)| (key.as_ref(), value))),
            _ => Err(self.invalid("must be an object")),
        }
    }

    fn values_of(&self, key: &str) -> impl DoubleEndedIterator<Item = &'a Json<'a>> {
        let members = self.members().into_iter().flatten();
        members.filter_map(move |(name, value)| name.eq_ignore_ascii_case(key).then_some(value))
    }

    /// The member `key` as it stands, even if it is `null` or `""`.
    pub fn verbatim(&self, key: &str) -> Option<Field<'a>> {
        Some(self.member(key, self.values_of(key).next_back()?))
    }

    /// The member `key`, if this is an object that has it. If the key is repeated, the last value
    /// counts, as in Go.
    pub fn get(&self, key: &str) -> Option<Field<'a>> {
        Some(self.member(key, self.values_of(key).rfind(|value| is_present(value))?))
    }

    fn member(&self, key: &str, json: &'a Json<'a>) -> Field<'a> {
        let path = match self.path.as_str() {
            "" => key.to_owned(),
            path => [path, ".", key].concat(),
        };
        Field { path, json }
    }

    /// The member `key`, converted by `read`.
    pub fn optional<T>(
        &self,
        key: &str,
        read: impl FnOnce(&Field<'a>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.get(key).as_ref().map(read).transpose()
    }

    /// Whether the member `key` is there, and true.
    pub fn flag(&self, key: &str) -> Result<bool> {
        Ok(self.optional(key, Field::boolean)? == Some(true))
    }

    pub fn required(&self, key: &str) -> Result<Field<'a>> {
        drop(self.members()?);
        self.get(key)
            .ok_or_else(|| self.invalid(format!("has no {key:?}")))
    }

    /// Reports each key outside `known`, and each key given twice with different values, to
    /// `leniency`, which makes it a warning or an error.
    pub fn check_keys(&self, known: &[&'static str], leniency: &mut Leniency) -> Result<()> {
        let mut seen: Vec<(&str, &Json)> = Vec::new();
        for (key, value) in self.members()? {
            let Some(name) = known.iter().find(|name| name.eq_ignore_ascii_case(key)) else {
                leniency.object(self.unknown_key(key, known))?;
                continue;
            };
            match seen.iter().find(|(earlier, _)| earlier == name) {
                Some((_, earlier)) if is_present(value) && *earlier != value => leniency
                    .object(self.invalid(format!("has {name:?} twice, with different values")))?,
                None if is_present(value) => seen.push((name, value)),
                _ => {}
            }
        }
        Ok(())
    }

    fn unknown_key(&self, key: &str, known: &[&'static str]) -> ConfigError {
        let key = excerpt(key);
        let lower = key.to_lowercase();
        let distance = |name: &&str| strsim::osa_distance(&lower, &name.to_lowercase());
        ConfigError::UnknownKey {
            section: self.path.clone(),
            nearest: known.iter().copied().min_by_key(distance).unwrap_or(""),
            key: key.to_owned(),
        }
    }

    pub fn text(&self) -> Result<&'a str> {
        match self.json {
            Json::Text(text) => Ok(text.trim()),
            _ => Err(self.invalid("must be a string")),
        }
    }

    /// A path or a name. Its length is limited because messages quote it in full.
    pub fn short_text(&self) -> Result<&'a str> {
        let text = self.text()?;
        if text.len() > 4096 {
            return Err(self.invalid("is longer than the limit of 4096 bytes"));
        }
        Ok(text)
    }

    pub fn string(&self) -> Result<String> {
        self.text().map(str::to_owned)
    }

    pub fn boolean(&self) -> Result<bool> {
        match self.json {
            Json::Bool(value) => Some(*value),
            Json::Text(text) => text.trim().to_ascii_lowercase().parse().ok(),
            _ => None,
        }
        .ok_or_else(|| self.invalid("must be true or false"))
    }

    pub fn number(&self) -> Result<u32> {
        match self.json {
            Json::Number(value) => Some(*value as u32).filter(|whole| f64::from(*whole) == *value),
            Json::Text(text) => text.trim().parse().ok(),
            _ => None,
        }
        .ok_or_else(|| self.invalid(format!("must be a whole number from 0 to {}", u32::MAX)))
    }

    /// The items of a list. Anything else is a list of one.
    pub fn items(&self) -> impl Iterator<Item = Field<'a>> + Clone + use<'a> {
        let (items, numbered) = match self.json {
            Json::List(items) => (items.as_slice(), true),
            json => (std::slice::from_ref(json), false),
        };
        let path = self.path.clone();
        let present = items
            .iter()
            .enumerate()
            .filter(|(_, json)| is_present(json));
        present.map(move |(index, json)| Field {
            path: if numbered {
                format!("{path}[{index}]")
            } else {
                path.clone()
            },
            json,
        })
    }

    /// A list of strings, each of which may itself be comma-separated, converted by `read`.
    pub fn list<T>(&self, read: impl Fn(&Field, &'a str) -> Result<T>) -> Result<Vec<T>> {
        let mut list = Vec::new();
        for item in self.items() {
            for word in item.text()?.split(',').map(str::trim) {
                if list.len() == MAX_LIST {
                    return Err(self.invalid(format!("has more than {MAX_LIST} entries")));
                }
                if !word.is_empty() {
                    list.push(read(&item, word)?);
                }
            }
        }
        Ok(list)
    }

    pub fn strings(&self) -> Result<Vec<String>> {
        self.list(|_, word| Ok(word.to_owned()))
    }

    pub fn parse<T: FromStr<Err: fmt::Display>>(&self, word: &str) -> Result<T> {
        word.parse()
            .map_err(|error| self.invalid(format!("{:?}: {error}", excerpt(word))))
    }

    pub fn address(&self) -> Result<Address> {
        self.parse(self.text()?)
    }

    pub fn cidr(&self, word: &str) -> Result<IpNet> {
        parse_cidr(word).map_err(|problem| self.invalid(problem))
    }
}

const MAX_LIST: usize = 65_536;

/// An address with a prefix length, or what is wrong with it.
pub fn parse_prefixed(word: &str) -> std::result::Result<IpNet, String> {
    // `ipnet` alone would take 010.0.0.0 for 10.0.0.0, where other programs read octal.
    let plain = |(ip, _): (&str, &str)| ip.parse::<IpAddr>().is_ok();
    let cidr = word.parse::<IpNet>().ok();
    cidr.filter(|_| word.split_once('/').is_some_and(plain))
        .ok_or_else(|| format!("{:?} is not a CIDR such as 10.0.0.0/24", excerpt(word)))
}

/// A network's CIDR, or what is wrong with it.
pub fn parse_cidr(word: &str) -> std::result::Result<IpNet, String> {
    let cidr = parse_prefixed(word)?;
    let network = cidr.trunc();
    if cidr != network {
        return Err(format!(
            "{cidr} has host bits set; the network is {network}"
        ));
    }
    Ok(cidr)
}

/// As much of a user's text as a message should repeat.
pub fn excerpt(text: &str) -> &str {
    &text[..text.floor_char_boundary(100)]
}

fn is_present(json: &Json) -> bool {
    match json {
        Json::Null => false,
        Json::Text(text) => !text.trim().is_empty(),
        _ => true,
    }
}

/// Decides whether a mistake such as an unknown key is an error. Under another plugin's name it is
/// only a warning, because that plugin ignores it and the user's file must keep working.
#[derive(Default)]
pub struct Leniency {
    pub lenient: bool,
    pub warnings: Vec<String>,
}

impl Leniency {
    const MAX_WARNINGS: usize = 100;

    pub fn object(&mut self, error: ConfigError) -> Result<()> {
        if !self.lenient || self.warnings.len() >= Self::MAX_WARNINGS {
            return Err(error);
        }
        self.warnings.push(format!("ignored: {error}"));
        Ok(())
    }
}
