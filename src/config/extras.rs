//! What a result carries that no ledger decides.

use ipnet::IpNet;
use serde::Serialize;

use super::error::Result;
use super::field::Field;
use crate::address::Address;

/// In the shape of a CNI result.
#[derive(Clone, Default, Serialize)]
pub struct Dns {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nameservers: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub domain: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub search: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub options: Vec<String>,
}

impl Dns {
    pub(super) fn read(object: &Field) -> Result<Dns> {
        let list = |key| Ok(object.optional(key, Field::strings)?.unwrap_or_default()) as Result<_>;
        Ok(Dns {
            nameservers: list("nameservers")?,
            domain: object.optional("domain", Field::string)?,
            search: list("search")?,
            options: list("options")?,
        })
    }
}

/// An address as the result gives it.
#[derive(Clone, Copy)]
pub struct Grant {
    pub address: IpNet,
    pub gateway: Option<Address>,
}
