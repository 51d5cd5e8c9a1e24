//! The shipped alerts, under promtool.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use super::{run, tool};

pub const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/conf/prometheus/alerts.yaml");
/// When the metrics were last taken, as a series.
pub const TICKING: &str = "0+60x40";
pub const STOPPED: &str = "0+0x40";

/// What one node's metrics were at two times. Whatever grew between them grows so every minute.
pub struct Scrape<'a> {
    pub instance: &'a str,
    pub before: &'a str,
    pub after: &'a str,
}

/// Holds `metrics` steady for 40 minutes, after which exactly `alerts` must be firing.
#[track_caller]
pub fn assert_alerts(metrics: &str, clock: &str, alerts: &[&str]) {
    let steady = Scrape {
        instance: "node",
        before: metrics,
        after: metrics,
    };
    assert_alerts_of(&[steady], clock, alerts);
}

#[track_caller]
pub fn assert_alerts_of(scrapes: &[Scrape], clock: &str, alerts: &[&str]) {
    let firing = alerts
        .iter()
        .map(|name| format!("{{alertname=\"BlockIpam{name}\"}}"));
    let query = "group by (alertname) (ALERTS{alertstate=\"firing\"})";
    assert_gives(scrapes, clock, query, firing);
}

/// After 40 minutes, `query` must give 1 for each of these sets of labels, and nothing else.
#[track_caller]
pub fn assert_gives(
    scrapes: &[Scrape],
    clock: &str,
    query: &str,
    labels: impl Iterator<Item = String>,
) {
    let test = json!({"rule_files": [RULES], "tests": [{
        "interval": "1m",
        "input_series": Vec::from_iter(scrapes.iter().flat_map(|it| it.series(clock))),
        "promql_expr_test": [{
            "expr": query,
            "eval_time": "40m",
            "exp_samples": Vec::from_iter(labels.map(|it| json!({"labels": it, "value": 1}))),
        }],
    }]});
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, test.to_string()).unwrap();
    run(Command::new(tool("promtool"))
        .args(["test", "rules"])
        .arg(file.path()));
}

impl Scrape<'_> {
    fn series(&self, clock: &str) -> Vec<Value> {
        let before = BTreeMap::from_iter(samples(self.before));
        let series = samples(self.after).map(|(series, value)| {
            let (name, labels) = series.split_once('{').unwrap_or((series, "}"));
            let values = if name.starts_with("block_ipam_last_run") {
                clock.to_owned()
            } else if name.ends_with("_total") {
                format!("{value}+{}x40", value - before.get(series).unwrap_or(&0.0))
            } else {
                format!("{value}+0x40")
            };
            json!({"series": format!("{name}{{instance={:?},{labels}", self.instance), "values": values})
        });
        series.collect()
    }
}

fn samples(text: &str) -> impl Iterator<Item = (&str, f64)> {
    let lines = text.lines().filter(|line| !line.starts_with('#'));
    let pairs = lines.map(|line| line.rsplit_once(' ').unwrap());
    pairs.map(|(series, value)| (series, value.parse().unwrap()))
}
