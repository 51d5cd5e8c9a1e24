//! The network configuration, parsed once into checked types. No I/O.

mod access;
mod error;
mod field;
mod json;
mod locator;
mod pool;
mod ranges;
mod route;
mod selection;

use std::path::PathBuf;

use ipnet::IpNet;

pub use access::{Access, NodeName};
pub use error::ConfigError;
pub use field::{Field, excerpt, parse_cidr};
pub use json::{Json, MAX_BYTES};
pub use locator::{IDENTIFIER_RULE, Locator, is_identifier};
pub use pool::{Layout, Pool, PoolOptions, Rules, checked_block_size};
pub use route::Route;
pub use selection::{PoolSelection, parse_requested};

use crate::address::Family;
use error::Result;
use field::Leniency;
use ranges::{Extent, RangeSet, Subnet};

const KEYS: [&str; 28] = [
    "type",
    // Go plugins that pass a configuration on leave their copy of the network's name here.
    "name",
    "pools",
    "blockSize",
    "blockSizeIPv6",
    "maxBlocksPerNode",
    "ledger",
    "nodeName",
    "kubeconfig",
    "subnet",
    "ranges",
    "rangeStart",
    "rangeEnd",
    "gateway",
    "addressSpace",
    "routes",
    "resolvConf",
    "dataDir",
    "exclude",
    "allocateReservedIPAddresses",
    "assign_ipv4",
    "assign_ipv6",
    "ipv4_pools",
    "ipv6_pools",
    "reuseDelaySeconds",
    "persistent",
    "failStatusWhenFull",
    "logFile",
];

/// The name that the plugin was called by, from `ipam.type`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InvokedAs {
    Own,
    HostLocal,
    CalicoIpam,
}

/// Where blocks come from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    /// Host-local mode: ranges that are wholly this node's.
    Ranges,
    File,
    Kubernetes,
    Calico,
}

impl Source {
    pub fn name(self) -> &'static str {
        match self {
            Source::Ranges => "host-local",
            Source::File => "file",
            Source::Kubernetes => "kubernetes",
            Source::Calico => "calico",
        }
    }

    /// Whether claims are kept in the cluster.
    pub fn is_remote(self) -> bool {
        matches!(self, Source::Kubernetes | Source::Calico)
    }
}

#[derive(Clone)]
pub struct Config {
    pub locator: Locator,
    pub invoked_as: InvokedAs,
    pub source: Source,
    /// Nothing chose the `file` ledger but the lack of a kubeconfig.
    pub file_by_default: bool,
    pools: Vec<(IpNet, PoolOptions)>,
    range_sets: Vec<RangeSet>,
    /// The runtime may pass ranges that the configuration's file does not show.
    pub runtime_ranges: bool,
    pub rules: Rules,
    pub selection: PoolSelection,
    pub node_name: NodeName,
    pub access: Option<Access>,
    pub address_space: Option<String>,
    pub max_blocks: Option<u32>,
    pub reuse_delay_seconds: u32,
    pub persistent: bool,
    pub fail_status_when_full: bool,
    pub routes: Vec<Route>,
    pub resolv_conf: Option<PathBuf>,
    pub warnings: Vec<String>,
}

impl Config {
    pub fn read(root: &Field) -> Result<Config> {
        let locator = Locator::read(root)?;
        let ipam = root.required("ipam")?;
        let invoked_as = match ipam.optional("type", Field::text)? {
            Some("host-local") => InvokedAs::HostLocal,
            Some("calico-ipam") => InvokedAs::CalicoIpam,
            _ => InvokedAs::Own,
        };
        let mut leniency = Leniency {
            lenient: invoked_as != InvokedAs::Own,
            warnings: Vec::new(),
        };
        ipam.check_keys(&KEYS, &mut leniency)?;
        ipam.optional("logFile", Field::short_text)?;

        let access = Access::read(root, &ipam)?;
        let ledger = ipam.optional("ledger", read_ledger)?;
        let pools = ranges::pools(&ipam, &mut leniency)?;
        let source = match ledger {
            Some(Source::Calico) => Source::Calico,
            None if invoked_as == InvokedAs::CalicoIpam => Source::Calico,
            _ if pools.is_empty() => Source::Ranges,
            Some(ledger) => ledger,
            None if access.is_some() => Source::Kubernetes,
            None => Source::File,
        };
        let under_calico = source == Source::Calico
            || root
                .get("type")
                .is_some_and(|main| main.text().ok() == Some("calico"));
        let flag = |key| Ok::<_, ConfigError>(ipam.optional(key, Field::boolean)? == Some(true));
        let routes = ipam.get("routes").into_iter().flat_map(|list| list.items());
        if let Some(route) = routes.clone().nth(Route::MAX) {
            return Err(route.invalid(format!("is past the limit of {} routes", Route::MAX)));
        }
        let mut config = Config {
            routes: routes
                .map(|route| Route::read(&route, &mut leniency))
                .collect::<Result<_>>()?,
            range_sets: match source {
                Source::Ranges => ranges::range_sets(root, &ipam, &mut leniency)?,
                _ => Vec::new(),
            },
            rules: Rules {
                block_size_v4: block_size(&ipam, "blockSize", Family::V4)?,
                block_size_v6: block_size(&ipam, "blockSizeIPv6", Family::V6)?,
                exclude: ranges::exclusions(&ipam)?,
                allocate_reserved: flag("allocateReservedIPAddresses")?,
                routed: source == Source::Calico,
                has_tunnel: under_calico && source == Source::Ranges,
            },
            selection: PoolSelection::read(root, &ipam)?,
            node_name: NodeName::read(root, &ipam, under_calico)?,
            address_space: ipam.optional("addressSpace", read_address_space)?,
            max_blocks: ipam
                .optional("maxBlocksPerNode", Field::number)?
                .filter(|max| *max != 0),
            reuse_delay_seconds: ipam
                .optional("reuseDelaySeconds", Field::number)?
                .unwrap_or(300),
            persistent: flag("persistent")?,
            fail_status_when_full: flag("failStatusWhenFull")?,
            resolv_conf: ipam
                .optional("resolvConf", Field::short_text)?
                .map(PathBuf::from),
            runtime_ranges: source == Source::Ranges && declares_ip_ranges(root),
            file_by_default: source == Source::File && ledger.is_none(),
            warnings: Vec::new(),
            locator,
            invoked_as,
            source,
            pools,
            access,
        };
        if source == Source::Calico {
            config.selection.use_calico_defaults();
            check_calico_keys(root, &ipam, &mut leniency)?;
        }
        // A pool annotation means nothing where the node has no choice of pools.
        if source != Source::Ranges {
            config.selection.read_annotations(root)?;
        }
        config.check_mode(root, &ipam, &mut leniency)?;
        config.warnings = leniency.warnings;
        Ok(config)
    }

    fn check_mode(&self, root: &Field, ipam: &Field, leniency: &mut Leniency) -> Result<()> {
        let given = |key| ipam.get(key).filter(|field| field.items().next().is_some());
        let ranges = given("subnet").or_else(|| given("ranges"));
        match (
            self.source,
            ranges.or_else(|| ranges::capability_ranges(root)),
        ) {
            (Source::Calico, _) if !self.pools.is_empty() => {
                return Err(ipam.invalid(
                    "the calico ledger takes its pools from Calico's IPPools; choose among them \
                     with \"ipv4_pools\" and \"ipv6_pools\", or set another \"ledger\"",
                ));
            }
            (Source::Calico, Some(ranges)) => {
                leniency.object(ranges.invalid("has no use with the calico ledger"))?;
            }
            (Source::File | Source::Kubernetes, Some(ranges)) => {
                return Err(ranges.invalid(
                    "chooses host-local mode, but \"pools\" chooses block mode; keep one",
                ));
            }
            (Source::Ranges, None) if !self.runtime_ranges => return Err(no_ranges()),
            _ => {}
        }
        if self.uses_cluster() && self.access.is_none() {
            let user = match self.source {
                Source::Ranges => "usePodCidr".to_owned(),
                source => format!("the {} ledger", source.name()),
            };
            return Err(ipam.invalid(format!(
                "{user} needs \"kubeconfig\", such as /etc/kubernetes/kubelet.conf"
            )));
        }
        Ok(())
    }

    pub fn uses_pod_cidr(&self) -> bool {
        let mut subnets = self.range_sets.iter().flatten();
        subnets.any(|(subnet, _)| matches!(subnet, Subnet::PodCidr(_)))
    }

    /// Whether an attachment would get two addresses of one family.
    pub fn has_several_of_a_family(&self) -> bool {
        let families = self
            .range_sets
            .iter()
            .filter_map(|set| Some(set.first()?.0.family()));
        Family::BOTH
            .iter()
            .any(|family| families.clone().filter(|it| it == family).count() > 1)
    }

    pub fn uses_cluster(&self) -> bool {
        self.source.is_remote() || self.uses_pod_cidr()
    }

    /// The pools that the configuration itself names, given the podCIDRs of `node`.
    pub fn layout(&self, node: &str, pod_cidrs: &[IpNet]) -> Result<Layout> {
        if self.source != Source::Ranges {
            return Layout::of_pools(&self.pools, &self.rules);
        }
        let resolve = |subnet: Subnet| match subnet {
            Subnet::Fixed(cidr) => Ok(cidr),
            Subnet::PodCidr(family) => (pod_cidrs.iter().copied())
                .find(|cidr| Family::of(*cidr) == family)
                .ok_or_else(|| ConfigError::NoPodCidr {
                    node: node.to_owned(),
                    family,
                }),
        };
        let mut sets = Vec::new();
        for set in &self.range_sets {
            let ranges = set
                .iter()
                .map(|(subnet, options)| Ok((resolve(*subnet)?, options)));
            sets.push(ranges.collect::<Result<_>>()?);
        }
        Layout::new(&sets, &self.rules)
    }
}

pub fn no_ranges() -> ConfigError {
    ConfigError::invalid(
        "ipam",
        "no IP ranges specified; set \"pools\" for block mode, or \"subnet\" or \"ranges\" for \
         host-local mode, or have the runtime pass ipRanges",
    )
}

fn declares_ip_ranges(root: &Field) -> bool {
    let capability = root.get("capabilities").and_then(|all| all.get("ipRanges"));
    capability.is_some_and(|field| matches!(field.boolean(), Ok(true)))
}

fn read_ledger(field: &Field) -> Result<Source> {
    let name = field.text()?;
    [Source::File, Source::Kubernetes, Source::Calico]
        .into_iter()
        .find(|ledger| ledger.name().eq_ignore_ascii_case(name))
        .ok_or_else(|| field.invalid("must be \"file\", \"kubernetes\" or \"calico\""))
}

fn block_size(ipam: &Field, key: &str, family: Family) -> Result<Option<u32>> {
    ipam.optional(key, |field| {
        let size = checked_block_size(field.number()?, family);
        size.map(u32::from)
            .map_err(|problem| field.invalid(problem))
    })
}

/// It becomes part of a claim's name.
fn read_address_space(field: &Field) -> Result<String> {
    let name = field.string()?;
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    if name.len() > 40 || !name.bytes().all(allowed) || name.trim_matches('-') != name {
        return Err(field.invalid("must be up to 40 lower-case letters, digits and inner '-'"));
    }
    Ok(name)
}

fn check_calico_keys(root: &Field, ipam: &Field, leniency: &mut Leniency) -> Result<()> {
    let etcd = match root.get("datastore_type") {
        Some(field) => (!field.text()?.eq_ignore_ascii_case("kubernetes")).then_some(field),
        None => ["etcd_endpoints", "etcd_discovery_srv", "etcd_authority"]
            .iter()
            .find_map(|key| root.get(key)),
    };
    if let Some(field) = etcd {
        return Err(field.invalid(
            "Calico's etcd datastore is not supported; keep calico-ipam, or migrate Calico to \
             the Kubernetes datastore",
        ));
    }
    let decided_by_calico = [
        "blockSize",
        "blockSizeIPv6",
        "gateway",
        "rangeStart",
        "rangeEnd",
    ];
    for field in decided_by_calico.iter().filter_map(|key| ipam.get(key)) {
        leniency.object(field.invalid("is decided by Calico's IPPools with the calico ledger"))?;
    }
    Ok(())
}
