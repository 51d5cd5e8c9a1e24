//! Pools that an administrator keeps in the cluster, as `AddressPool` resources.

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::error::{ConfigError, Result};
use super::field::{Field, Leniency};
use super::json::Json;
use super::layout::Layout;
use super::pool::{Pool, PoolOptions, Rules};
use super::ranges::pool_object;
use crate::address::Family;

/// One resource, unchecked.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AddressPool {
    pub name: String,
    /// A pool object, as JSON.
    pub spec: String,
}

impl Layout {
    /// `resources` are in order of age. One that is wrong, or overlaps an older one, is left out.
    ///
    /// Having no order of their own, pools that are kept for some namespaces or nodes come before
    /// those that are open to all, or they would never be used.
    pub fn of_resources(resources: &[AddressPool], rules: &Rules) -> Result<Layout> {
        let (mut accepted, mut left_out) = (Vec::<Pool>::new(), Vec::new());
        for resource in resources {
            match resource.pools_beside(&accepted, rules) {
                Ok(layout) => accepted.extend(layout.sets.into_iter().flatten()),
                Err(error) => left_out.push((resource.name.clone(), error.to_string())),
            }
        }
        let mut pools = Vec::from_iter(accepted.into_iter().map(|it| (it.cidr, it.options)));
        pools.sort_by_key(|(cidr, options)| {
            let is_for_all = options.namespaces.is_none() && options.node_selector.is_none();
            (Family::of(*cidr) == Family::V6, is_for_all)
        });
        Ok(Layout {
            left_out,
            ..Layout::of_pools(&pools, rules)?
        })
    }
}

impl AddressPool {
    fn pools_beside(&self, older: &[Pool], rules: &Rules) -> Result<Layout> {
        let invalid = |problem: String| Err(ConfigError::invalid(self.origin(), problem));
        let layout = Layout::of_pools(&self.read()?, rules)?;
        if older.len() + layout.pools().count() > Layout::MAX_POOLS {
            return invalid(format!("is past the limit of {} pools", Layout::MAX_POOLS));
        }
        for pool in layout.pools() {
            if let Some(other) = older.iter().find(|other| other.range.overlaps(pool.range)) {
                return invalid(format!("{} overlaps the older {other}", pool.range));
            }
            if rules.strict_affinity && !pool.options.on_request.is_empty() {
                return invalid("has \"onRequest\", which \"strictAffinity\" forbids".into());
            }
        }
        Ok(layout)
    }

    fn read(&self) -> Result<Vec<(IpNet, PoolOptions)>> {
        let json = Json::parse(self.spec.as_bytes())?;
        let spec = Field {
            path: self.origin(),
            json: &json,
        };
        let mut pools = pool_object(&spec, &mut Leniency::default())?;
        for (_, options) in &mut pools {
            options.name.get_or_insert(self.name.as_str().into());
        }
        Ok(pools)
    }

    fn origin(&self) -> String {
        format!("addresspool/{} spec", self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The resources are called a, b, c and so on. Gives the names in use, and those left out.
    fn sort_out(specs: &[&str]) -> (String, String) {
        let resource = |(name, spec): (char, &&str)| AddressPool {
            name: name.into(),
            spec: format!("{{{}}}", spec.replace('\'', "\"")),
        };
        let resources = Vec::from_iter(('a'..).zip(specs).map(resource));
        let layout = Layout::of_resources(&resources, &Rules::default()).unwrap();
        let used = layout.pools().filter_map(|it| it.options.name.as_deref());
        let left_out = layout.left_out.iter().map(|(name, _)| name.as_str());
        (used.collect(), left_out.collect())
    }

    #[test]
    fn a_bad_pool_is_left_out_alone_and_restricted_ones_come_first() {
        let (low, high) = ("'cidr':'10.0.0.0/24'", "'cidr':'10.0.1.0/24'");
        let cases: [(&[&str], &str, &str); 7] = [
            (&[], "", ""),
            (&[low, "'cidr':'10.0.0.0/16'", high], "ac", "b"),
            (&["'cidr':'10.0.0.0/24','blockSize':20", low], "b", "a"),
            (&["'cidr':'10.0.0.0/24','nodeSelector':'a b'"], "", "a"),
            (&[low, "'cidr':'fd00::/64,10.0.0.0/25'"], "a", "b"),
            (&["'cidr':'fd00::/64'", low], "ba", ""),
            (&[low, "'cidr':'10.0.1.0/24','namespaces':['x']"], "ba", ""),
        ];
        for (specs, used, left_out) in cases {
            assert_eq!(sort_out(specs), (used.into(), left_out.into()), "{specs:?}");
        }
    }
}
