//! How the time of a call grows with the number of range sets. Each set gives one address, so four
//! times as many should take about four times as long.

use crate::samples::Samples;
use crate::{Bench, Result};

const FEW: usize = 64;
const MANY: usize = 256;
const MOST_ROUNDS: usize = 40;

/// Each call's label, verb and container, in the order in which a new network gets them.
const CALLS: [(&str, &str, usize); 3] = [
    ("First ADD", "ADD", 0),
    ("Later ADD", "ADD", 1),
    ("DEL", "DEL", 1),
];

pub fn run(bench: &Bench) -> Result<()> {
    let (mut few, mut many): ([Samples; 3], [Samples; 3]) = Default::default();
    for round in 0..bench.rounds.min(MOST_ROUNDS) {
        for (sets, samples) in [(FEW, &mut few), (MANY, &mut many)] {
            let name = format!("sets{sets}-{round}");
            let plugin = bench.contender(&bench.ours, &name, &ipam(sets));
            for ((_, verb, container), samples) in CALLS.into_iter().zip(samples) {
                samples.push(plugin.call(verb, container)?);
            }
        }
    }
    println!("| Range sets, median ms | {FEW} sets | {MANY} sets | Ratio |");
    println!("|---|--:|--:|--:|");
    for (index, (label, ..)) in CALLS.into_iter().enumerate() {
        let (few, many) = (few[index].median(), many[index].median());
        println!("| {label} | {few:.2} | {many:.2} | {:.1} |", many / few);
    }
    Ok(())
}

fn ipam(sets: usize) -> String {
    let set = |number| format!(r#"[{{"subnet":"10.128.{number}.0/24"}}]"#);
    let ranges = Vec::from_iter((0..sets).map(set)).join(",");
    format!(r#""type":"block-ipam","ranges":[{ranges}]"#)
}
