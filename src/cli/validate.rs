use std::path::Path;

use ipnet::IpNet;
use serde::Serialize;
use serde_json::Value;

use super::configs::{Configs, Loaded};
use super::output::{GOOD, Output, PLAIN, Page, figure, or_dash, warn};
use super::{Result, Status};
use crate::address::{Address, AddressSet, Span};
use crate::allocate::demands;
use crate::config::{Config, ConfigError, Layout, Pool, Route, Source};
use crate::host;
use crate::network::report::{ledger_of, mode_of};
use crate::store::Store;

/// Check a configuration, and print its effective settings and capacity
///
/// Touches neither the state nor the Kubernetes API, so it can run before anything is installed.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  block-ipam validate
  block-ipam validate --config 10-pods.conflist --output json")]
pub struct Args {
    #[command(flatten)]
    configs: Configs,

    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Valid {
    name: String,
    file: String,
    #[serde(flatten)]
    settings: Settings,
    pools: Vec<Capacity>,
    /// Where the pools that are not listed will come from.
    pools_from: Option<&'static str>,
    warnings: Vec<String>,
}

/// Named field by field, so that no credential can slip in.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Settings {
    cni_version: String,
    mode: &'static str,
    ledger: Option<&'static str>,
    node_name: String,
    kubeconfig: Option<String>,
    address_space: Option<String>,
    state_dir: String,
    max_blocks_per_node: Option<u32>,
    reuse_delay_seconds: u32,
    #[serde(rename = "allocateReservedIPAddresses")]
    allocate_reserved: bool,
    persistent: bool,
    fail_status_when_full: bool,
    routes: Vec<Route>,
    resolv_conf: Option<String>,
    log_file: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Capacity {
    #[serde(skip)]
    title: String,
    cidr: IpNet,
    name: Option<String>,
    range: Span,
    gateway: Option<Address>,
    block_size: u8,
    blocks: u128,
    total: u128,
    reserved: u128,
    excluded: u128,
    namespaces: Option<Vec<String>>,
    disabled: bool,
}

pub fn run(args: Args) -> Result<Status> {
    let valid = args.configs.sections().try_map(validate);
    for network in &valid.items {
        network
            .warnings
            .iter()
            .for_each(|warning| warn(format_args!("{}: {warning}", network.file)));
    }
    args.output.networks(&valid.items, write)?;
    Ok(Status::fine_if(valid.is_whole()))
}

fn validate(loaded: &Loaded) -> Result<Valid> {
    let config = &loaded.config;
    let settings = Settings::of(loaded)?;
    let layout = match config.layout(&settings.node_name, &[]) {
        Err(ConfigError::NoPodCidr { .. }) => Layout::default(),
        layout => layout?,
    };
    let pools_from = match config.source {
        Source::Calico => Some("Calico's IPPools"),
        _ if config.uses_pod_cidr() => Some("the Node's podCIDR"),
        _ if config.runtime_ranges => Some("the runtime's ipRanges"),
        _ => None,
    };
    let mut warnings = config.warnings.clone();
    if pools_from.is_none() {
        warnings.extend(rehearse(config, &layout)?);
    }
    for pool in layout.pools().filter(|pool| pool.eligible.is_empty()) {
        warnings.push(format!("every address of {pool} is reserved or excluded"));
    }
    if config.file_by_default {
        warnings.push(
            "with neither \"ledger\" nor \"kubeconfig\", Kubernetes pods are refused; set \
             \"kubeconfig\" for a cluster, or \"ledger\": \"file\" for one host"
                .into(),
        );
    }
    Ok(Valid {
        name: config.locator.name.clone(),
        file: shown(&loaded.file),
        pools: layout.pools().map(Capacity::of).collect(),
        settings,
        pools_from,
        warnings,
    })
}

/// Fails if the choice of families and pools lets no ADD through, in any namespace.
fn rehearse(config: &Config, layout: &Layout) -> Result<Option<String>> {
    let refusal = |namespace| demands(layout, &config.selection, namespace, &[], &[], false).err();
    let Some(for_others) = refusal(None) else {
        return Ok(None);
    };
    let listed = layout
        .pools()
        .filter_map(|pool| pool.options.namespaces.as_deref());
    if listed
        .flatten()
        .any(|namespace| refusal(Some(namespace)).is_none())
    {
        return Ok(Some(
            "pods outside the namespaces that the pools list get no address".into(),
        ));
    }
    // Draining a network by disabling its pools is a fair thing to configure.
    match layout.pools().any(|pool| pool.options.disabled) {
        true => Ok(Some(for_others.to_string())),
        false => Err(for_others.into()),
    }
}

fn shown(path: &Path) -> String {
    path.display().to_string()
}

impl Settings {
    fn of(loaded: &Loaded) -> Result<Settings> {
        let config = &loaded.config;
        let node_name = host::node_name(&config.node_name)?;
        Store::check_node_name(&node_name)?;
        let access = config.access.as_ref().filter(|_| config.uses_cluster());
        Ok(Settings {
            cni_version: loaded.cni_version.clone()?.to_string(),
            mode: mode_of(config),
            ledger: ledger_of(config),
            node_name,
            kubeconfig: access
                .and_then(|access| access.kubeconfig.as_deref())
                .map(shown),
            address_space: config.address_space.clone(),
            state_dir: shown(&config.locator.folder()),
            max_blocks_per_node: config.max_blocks,
            reuse_delay_seconds: config.reuse_delay_seconds,
            allocate_reserved: config.rules.allocate_reserved,
            persistent: config.persistent,
            fail_status_when_full: config.fail_status_when_full,
            routes: config.routes.clone(),
            resolv_conf: config.resolv_conf.as_deref().map(shown),
            log_file: config.locator.log_file.as_deref().map(shown),
        })
    }
}

impl Capacity {
    fn of(pool: &Pool) -> Capacity {
        Capacity {
            title: pool.to_string(),
            cidr: pool.cidr,
            name: pool.options.name.as_deref().map(Into::into),
            range: pool.range,
            gateway: pool.gateway,
            block_size: pool.block_size,
            blocks: blocks_in(pool),
            total: pool.eligible.size(),
            reserved: pool.reserved.size(),
            excluded: pool.excluded(),
            namespaces: pool.options.namespaces.as_deref().map(Into::into),
            disabled: pool.options.disabled,
        }
    }
}

/// How many blocks have an address to lease.
fn blocks_in(pool: &Pool) -> u128 {
    let edge = |address: Address| Span::from(address.block(pool.block_size));
    let widened = pool.eligible.spans().map(|span| Span {
        first: edge(span.first).first,
        last: edge(span.last).last,
    });
    AddressSet::from_iter(widened).size() / pool.block_len()
}

fn write(page: &mut Page, network: &Valid) {
    page.line(
        GOOD,
        format_args!("Network {} in {} is valid", network.name, network.file),
    );
    let settings = serde_json::to_value(&network.settings).unwrap_or_default();
    let rows = settings
        .as_object()
        .into_iter()
        .flatten()
        .filter_map(|(key, value)| {
            let value = match value {
                Value::Null => return None,
                Value::String(text) => text.clone(),
                other => other.to_string(),
            };
            Some((PLAIN, [key.clone(), value]))
        });
    page.table(["SETTING", "VALUE"], rows);

    let rows = network.pools.iter().map(|pool| {
        let namespaces = pool
            .namespaces
            .as_ref()
            .map_or("all".into(), |names| names.join(","));
        let cells = [
            pool.title.clone(),
            or_dash(pool.gateway),
            format!("{} × /{}", figure(pool.blocks), pool.block_size),
            figure(pool.total),
            figure(pool.reserved),
            figure(pool.excluded),
            if pool.disabled {
                "none (disabled)".into()
            } else {
                namespaces
            },
        ];
        (PLAIN, cells)
    });
    page.table(
        [
            "POOL",
            "GATEWAY",
            ">BLOCKS",
            ">TOTAL",
            ">RESERVED",
            ">EXCLUDED",
            "OPEN TO",
        ],
        rows,
    );
    if let Some(source) = network.pools_from {
        page.gap();
        page.line(
            PLAIN,
            format_args!("Capacity depends on {source}; `block-ipam show` has it on a node."),
        );
    }
}
