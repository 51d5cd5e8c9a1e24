use serde_json::Value;

use super::configs::{Configs, Gathered, Loaded};
use super::output::{GOOD, Output, PLAIN, Page, or_dash, warn};
use super::status::{Result, Status};
use crate::inspect::figure;
use crate::inspect::validate::{Valid, note_overlaps, validate};

/// Check a configuration, and print its effective settings and capacity
///
/// Changes nothing and does not ask the Kubernetes API, so it can run before anything is installed.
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

pub fn run(args: Args) -> Result<Status> {
    let valid = checked(args.configs.sections());
    args.output.networks(&valid.items, write)?;
    Ok(Status::fine_if(valid.is_whole()))
}

/// The sections that ADD would take. Refusals and warnings are printed.
pub fn checked(sections: Gathered<Loaded>) -> Gathered<Valid> {
    let mut valid = sections.try_map(|loaded| {
        let version = loaded.cni_version.clone()?;
        loaded.open(|it| validate(it, &loaded.file, version.name()))
    });
    note_overlaps(&mut valid.items);
    for network in &valid.items {
        for warning in &network.warnings {
            warn(format_args!("{}: {warning}", network.file));
        }
    }
    valid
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
        let nodes = pool
            .node_selector
            .iter()
            .map(|it| format!(" on nodes {it}"));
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
                namespaces + &String::from_iter(nodes)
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
    let on_request = network.pools.iter().map(|it| (&*it.title, it.on_request));
    super::show::on_request(page, on_request);
    if let Some(source) = network.pools_from {
        page.gap();
        page.line(
            PLAIN,
            format_args!("Capacity depends on {source}; `block-ipam show` has it on a node."),
        );
    }
}
