//! What Calico's IPPools, IPReservations and IPAMConfig allow this node.

use std::rc::Rc;
use std::time::Duration;

use ipnet::IpNet;
use serde_json::Value;

use super::Result;
use super::records::{CONFIG, POOL, RESERVATION, cidr_of, items, text};
use super::selector::{Labels, Selector};
use crate::address::{AddressSet, Family, Span};
use crate::config::{PoolOptions, checked_block_size, excerpt};
use crate::kube::{Api, ApiError, Node};
use crate::supply::Offer;

/// The IPAMConfig, or Calico's defaults where there is none.
pub struct Limits {
    pub max_blocks: u64,
    pub may_create_blocks: bool,
    pub cool_down: Duration,
}

impl Limits {
    pub fn read(api: &Api) -> Result<Limits> {
        let config = CONFIG.peek(api, "default")?.unwrap_or_default();
        let spec = &config["spec"];
        Ok(Limits {
            max_blocks: spec["maxBlocksPerHost"]
                .as_u64()
                .filter(|max| *max != 0)
                .unwrap_or(20),
            may_create_blocks: spec["autoAllocateBlocks"] != false,
            cool_down: Duration::from_secs(spec["ipCooldownSeconds"].as_u64().unwrap_or(0)),
        })
    }
}

pub struct IpPool {
    pub cidr: IpNet,
    object: Value,
}

impl IpPool {
    /// In order of name, which is Calico's order of preference.
    pub fn list(api: &Api) -> Result<Vec<IpPool>> {
        let objects: Vec<Value> = POOL.list(api, &[])?;
        let pools = objects.into_iter().filter_map(|object| {
            Some(IpPool {
                cidr: cidr_of(&object)?,
                object,
            })
        });
        let mut pools: Vec<IpPool> = pools.collect();
        pools.sort_by(|one, other| one.name().cmp(other.name()));
        Ok(pools)
    }

    fn name(&self) -> &str {
        text(&self.object["metadata"]["name"])
    }

    /// Calico detects overlap only between equal CIDRs, so a block must have its pool's size.
    pub fn block_size(&self) -> Result<u8> {
        let family = Family::of(self.cidr);
        let size = self.object["spec"]["blockSize"]
            .as_u64()
            .filter(|size| *size != 0);
        let size = size.map_or(family.default_block().into(), |size| {
            size.try_into().unwrap_or(0)
        });
        match checked_block_size(size, family) {
            Ok(size) if size >= self.cidr.prefix_len() => Ok(size),
            Ok(size) => Err(self.invalid(
                "blockSize",
                format!("/{size} does not fit in {}", self.cidr),
            )),
            Err(problem) => Err(self.invalid("blockSize", problem)),
        }
    }

    pub fn has_block(&self, block: IpNet) -> bool {
        self.cidr.contains(&block)
            && self
                .block_size()
                .is_ok_and(|size| size == block.prefix_len())
    }

    pub fn serves_pods(&self) -> bool {
        let uses = items(&self.object["spec"]["allowedUses"]);
        let forbids = |it: &Value| it["type"] == "Allocatable" && it["status"] == "False";
        self.object["spec"]["disabled"] != true
            && self.object["metadata"]["deletionTimestamp"].is_null()
            && (uses.is_empty() || uses.iter().any(|allowed| allowed == "Workload"))
            && !items(&self.object["status"]["conditions"])
                .iter()
                .any(forbids)
    }

    /// Whether a pod on a node with these labels may get it without asking for it.
    pub fn is_automatic(&self, node: &Labels) -> Result<bool> {
        Ok(self.serves_pods()
            && self.object["spec"]["assignmentMode"] != "Manual"
            && self.selector("nodeSelector")?.matches(node))
    }

    /// Whether every pod that may use `other` may use this pool too, as far as can be told.
    pub fn is_as_open_as(&self, other: &IpPool) -> Result<bool> {
        let key = "namespaceSelector";
        Ok(self.object["spec"][key] == other.object["spec"][key]
            || self.selector(key)?.is_everything())
    }

    fn selector(&self, key: &str) -> Result<Selector> {
        let source = text(&self.object["spec"][key]);
        Selector::parse(source)
            .map_err(|error| self.invalid(key, format!("{:?}: {error}", excerpt(source))))
    }

    fn invalid(&self, key: &str, problem: String) -> ApiError {
        ApiError::Setup {
            problem: format!("IPPool {:?} has a bad {key}: {problem}", self.name()),
            remedy: "correct or disable that pool",
            missing: false,
        }
    }
}

/// The Node's labels, over those that Calico keeps in an annotation.
pub fn node_labels(api: &Api, name: &str) -> Result<Labels> {
    let node = Node::get(api, name)?.ok_or_else(|| ApiError::Setup {
        problem: format!("the cluster has no Node {name:?}"),
        remedy: "set Calico's \"nodename\" to the name under which kubelet registers",
        missing: true,
    })?;
    let annotated = node.metadata.annotations.get("projectcalico.org/labels");
    let mut labels: Labels = annotated
        .and_then(|json| serde_json::from_str(json).ok())
        .unwrap_or_default();
    labels.extend(node.metadata.labels);
    Ok(labels)
}

pub fn offer(api: &Api, node: &str, namespaces: &[String]) -> Result<Offer> {
    let all = IpPool::list(api)?;
    let (node, exclude) = (node_labels(api, node)?, Rc::new(reservations(api)?));
    let mut labelled = None;
    let mut pools = Vec::new();
    for (index, pool) in all.iter().enumerate() {
        let (disabled, automatic) = (!pool.serves_pods(), pool.is_automatic(&node)?);
        // A retired pool is listed only to be shown, and must not get in the way of its successor.
        let gives_way = |(at, other): (usize, &IpPool)| {
            Span::from(other.cidr).overlaps(pool.cidr) && (at < index || other.serves_pods())
        };
        if disabled && all.iter().enumerate().any(gives_way) {
            continue;
        }
        let mut admitted = None;
        if automatic {
            let selector = pool.selector("namespaceSelector")?;
            if !selector.is_everything() {
                if labelled.is_none() {
                    labelled = Some(namespace_labels(api, namespaces)?);
                }
                let matching = labelled
                    .iter()
                    .flatten()
                    .filter(|(_, labels)| selector.matches(labels));
                admitted = Some(matching.map(|(name, _)| name.clone()).collect());
            }
        }
        let block_size = if disabled {
            pool.block_size().ok()
        } else {
            Some(pool.block_size()?)
        };
        pools.push((
            pool.cidr,
            PoolOptions {
                origin: format!("IPPool {:?}", pool.name()),
                name: Some(pool.name().into()),
                block_size: block_size.map(u32::from),
                exclude: exclude.clone(),
                namespaces: admitted,
                disabled,
                on_request: !automatic,
                ..PoolOptions::default()
            },
        ));
    }
    Ok(Offer {
        pools,
        namespaces: labelled.map(|_| namespaces.to_vec()),
    })
}

/// Calico's credential may get a Namespace but not list them. One that is gone is left out.
fn namespace_labels(api: &Api, names: &[String]) -> Result<Vec<(String, Labels)>> {
    let mut found = Vec::new();
    for name in names {
        if let Some(mut namespace) = api.get::<Value>("/api/v1/namespaces", name)? {
            let labels = namespace.pointer_mut("/metadata/labels").map(Value::take);
            let labels = labels.and_then(|labels| serde_json::from_value(labels).ok());
            found.push((name.clone(), labels.unwrap_or_default()));
        }
    }
    Ok(found)
}

/// An entry that is no address or CIDR reserves nothing, as in Calico.
fn reservations(api: &Api) -> Result<AddressSet> {
    let objects: Vec<Value> = RESERVATION.list(api, &[])?;
    let entries = objects
        .iter()
        .flat_map(|object| items(&object["spec"]["reservedCIDRs"]));
    Ok(entries
        .filter_map(|entry| text(entry).trim().parse::<Span>().ok())
        .collect())
}
