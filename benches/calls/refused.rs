//! The CPU time of an ADD that a full node refuses. A runtime retries such an ADD without end, so
//! its cost should not grow with the number of processes on the node.

use std::fs::{self, File};

use crate::contender::Contender;
use crate::node::{IdleProcesses, Pod, Wiring};
use crate::samples::Samples;
use crate::{Bench, Result, cpu};

const PODS: usize = 250;
const IDLE_PROCESSES: usize = 3000;
const MOST_ROUNDS: usize = 40;
const GATEWAY: &str = "10.128.0.1";
/// Exactly one address for each pod.
const IPAM: &str = r#""type":"block-ipam","subnet":"10.128.0.0/24","rangeEnd":"10.128.0.251""#;

/// Prints two rows of the table that `scripts/bench` heads.
pub fn run(bench: &Bench, wiring: Wiring) -> Result<()> {
    let name = format!("refused-{}", wiring.name());
    let folder = bench.scratch.join(&name);
    fs::create_dir(&folder)?;
    let add = |pod: &Pod, number: usize| {
        let plugin = Contender {
            netns: &pod.netns,
            ..bench.contender(&bench.ours, &name, IPAM)
        };
        plugin.reply("ADD", number)
    };

    wiring.prepare_host(GATEWAY)?;
    let mut pods = Vec::new();
    for number in 0..PODS {
        let pod = Pod::new(&folder, number, wiring)?;
        pod.configure(address_in(&add(&pod, number)?)?, GATEWAY)?;
        pods.push(pod);
    }

    // As with a runtime, each try has a new container and a new netns.
    let mut number = PODS;
    let mut median_refusal = || -> Result<f64> {
        let mut samples = Samples::default();
        for _ in 0..bench.rounds.min(MOST_ROUNDS) {
            number += 1;
            let pod = Pod::new(&folder, number, wiring)?;
            let before = cpu::of_children()?;
            let reply = add(&pod, number)?;
            samples.push(cpu::of_children()? - before);
            if !reply.contains("no IP addresses available") {
                return Err(format!("the full node answered {reply}").into());
            }
            pod.unmount()?;
        }
        Ok(samples.median())
    };
    let mut print_row = |label: &str| -> Result<()> {
        let quiet = median_refusal()?;
        let _idle = IdleProcesses::start(IDLE_PROCESSES)?;
        let busy = median_refusal()?;
        let (wiring, ratio) = (wiring.name(), busy / quiet);
        println!("| `{wiring}`, {label} | {quiet:.2} | {busy:.2} | {ratio:.2} |");
        Ok(())
    };
    print_row(&format!("{PODS} mounted pods"))?;

    // This pod's lease looks dead but is not, which takes a search for its netns to tell.
    let _keeps_it_alive = File::open(&pods[0].netns)?;
    pods[0].unmount()?;
    print_row("one of them alive but unmounted")
}

/// The address in a result, without its prefix length.
fn address_in(reply: &str) -> Result<&str> {
    let address = reply.split('"').find_map(|text| text.strip_suffix("/24"));
    Ok(address.ok_or_else(|| format!("an ADD gave no address: {reply}"))?)
}
