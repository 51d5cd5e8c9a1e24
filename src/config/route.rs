use ipnet::IpNet;
use serde::Serialize;

use super::error::Result;
use super::field::{Field, Leniency, parse_prefixed};
use crate::address::Address;

const KEYS: [&str; 7] = ["dst", "gw", "mtu", "advmss", "priority", "table", "scope"];

/// A route for the main plugin to add, in the shape of a CNI result.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Route {
    pub dst: IpNet,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gw: Option<Address>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mtu: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    advmss: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    priority: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    table: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    scope: Option<u32>,
}

impl Route {
    pub(super) const MAX: usize = 10_000;

    pub fn to(dst: IpNet, gw: Option<Address>) -> Route {
        Route {
            dst,
            gw,
            ..Route::default()
        }
    }

    pub(super) fn read(object: &Field, leniency: &mut Leniency) -> Result<Route> {
        object.check_keys(&KEYS, leniency)?;
        let dst = object.required("dst")?;
        let number = |key| object.optional(key, Field::number);
        // In the CNI specification, an `mtu`, `advmss` or `priority` of 0 means that it is not set.
        let nonzero = |key| number(key).map(|value| value.filter(|value| *value != 0));
        Ok(Route {
            dst: parse_prefixed(dst.text()?).map_err(|problem| dst.invalid(problem))?,
            gw: object.optional("gw", Field::address)?,
            mtu: nonzero("mtu")?,
            advmss: nonzero("advmss")?,
            priority: nonzero("priority")?,
            table: number("table")?,
            scope: number("scope")?,
        })
    }
}
