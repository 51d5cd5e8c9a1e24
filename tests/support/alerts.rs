//! The shipped alerts, under promtool.

use std::fs;
use std::process::Command;

use serde_json::json;

use super::{run, tool};

pub const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/conf/prometheus/alerts.yaml");
/// When the metrics were last taken, as a series.
pub const TICKING: &str = "0+60x40";
pub const STOPPED: &str = "0+0x40";

/// Holds `metrics` steady for 40 minutes, after which exactly `alerts` must be firing.
#[track_caller]
pub fn assert_alerts(metrics: &str, clock: &str, alerts: &[&str]) {
    let samples = metrics.lines().filter(|line| !line.starts_with('#'));
    let series = samples.map(|line| {
        let (series, value) = line.rsplit_once(' ').unwrap();
        let values = if series.starts_with("block_ipam_last_run") {
            clock.into()
        } else {
            format!("{value}+0x40")
        };
        json!({"series": series, "values": values})
    });
    let firing = |name| json!({"labels": format!("{{alertname=\"BlockIpam{name}\"}}"), "value": 1});
    let test = json!({"rule_files": [RULES], "tests": [{
        "interval": "1m",
        "input_series": Vec::from_iter(series),
        "promql_expr_test": [{
            "expr": "group by (alertname) (ALERTS{alertstate=\"firing\"})",
            "eval_time": "40m",
            "exp_samples": Vec::from_iter(alerts.iter().map(firing)),
        }],
    }]});
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, test.to_string()).unwrap();
    run(Command::new(tool("promtool"))
        .args(["test", "rules"])
        .arg(file.path()));
}
