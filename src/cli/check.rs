use serde::Serialize;

use super::configs::{Configs, Credentials};
use super::output::{BAD, GOOD, Output, PLAIN, Page, warn};
use super::{Result, Status};
use crate::inspect::report::{Depth, Finding, Report};
use crate::inspect::{counted, overlaps};

/// Audit the state and the ledger
///
/// Looks for damage, missing blocks, overlap, dead leases, addresses set aside or in use without a
/// lease, and leases outside the configuration or the node's claims. Takes no lock and changes
/// nothing. Exits with 1 if it finds any. What it cannot see from where it runs is a warning.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  block-ipam check
  block-ipam check --output json | jq -r '.networks[].findings[].kind'")]
pub struct Args {
    #[command(flatten)]
    configs: Configs,

    #[command(flatten)]
    credentials: Credentials,

    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Audit {
    name: String,
    cluster_wide: bool,
    blocks_checked: u128,
    leases_checked: u128,
    findings: Vec<Finding>,
    warnings: Vec<String>,
}

pub fn run(args: Args) -> Result<Status> {
    let networks = args.configs.networks().with(&args.credentials);
    let mut reports = networks.reports(Depth::Audit);
    let (whole, all) = (reports.is_whole(), &mut reports.items);
    for index in 0..all.len() {
        let mut warnings = overlaps(&all[index].extent, all.iter().map(|it| &it.extent));
        let report = &mut all[index];
        warnings.append(&mut report.blind_spots);
        for warning in &warnings {
            warn(format_args!("network {}: {warning}", report.name));
        }
        report.warnings.extend(warnings);
    }
    let audits: Vec<_> = reports.items.into_iter().map(Audit::from).collect();
    args.output.networks(&audits, write)?;
    let clean = audits.iter().all(|audit| audit.findings.is_empty());
    Ok(Status::fine_if(clean && whole))
}

impl From<Report> for Audit {
    fn from(report: Report) -> Audit {
        Audit {
            name: report.name,
            cluster_wide: report.cluster_wide,
            blocks_checked: report.blocks.len() as u128,
            leases_checked: report.leases.len() as u128,
            findings: report.findings,
            warnings: report.warnings,
        }
    }
}

fn write(page: &mut Page, audit: &Audit) {
    let (style, verdict) = match audit.findings.len() {
        0 => (GOOD, "no findings".into()),
        count => (BAD, counted(count as u128, "finding")),
    };
    let blocks = counted(audit.blocks_checked, "block");
    let leases = counted(audit.leases_checked, "lease");
    page.line(
        style,
        format_args!("Network {}: {verdict} in {blocks} and {leases}", audit.name),
    );
    for alike in audit.findings.chunk_by(|one, next| one.kind == next.kind) {
        let rows = alike.iter().map(|finding| {
            (
                PLAIN,
                [
                    finding.kind.to_string(),
                    finding.subject.clone(),
                    finding.detail.clone(),
                ],
            )
        });
        page.table(["FINDING", "SUBJECT", "DETAIL"], rows);
        page.line(GOOD, format_args!("Remedy: {}", alike[0].remedy));
    }
}
