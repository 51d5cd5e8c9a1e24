//! Times whole calls of block-ipam, of host-local and of the floor, a static program that does
//! nothing. They take turns within one run, so that whatever else the machine does hits all alike.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::{env, fs};

use crate::contender::{Contender, container_id};
use crate::samples::Samples;
use crate::{Bench, Result, chart, variable};

const V4: &str = "10.128.0.0/14";
const V6: &str = "fd65:10:128::/56";
const BURST: usize = 1000;
const BURST_LABEL: &str = "1,000 ADDs at once";

/// Prints and draws the cases whose label contains `filter`.
pub fn run(bench: &Bench, filter: &str) -> Result<()> {
    let pools = |pools: &str| format!(r#""type":"block-ipam","pools":"{pools}""#);
    let subnet = |persona: &str| format!(r#""type":"{persona}","subnet":"10.128.0.0/24""#);
    let mut cases = vec![
        ("110 leases", 110, pools(V4)),
        ("110 leases, dual-stack", 110, pools(&format!("{V4},{V6}"))),
        ("110 leases, host-local mode", 110, subnet("block-ipam")),
        ("110 leases, as host-local", 110, subnet("host-local")),
    ];
    if let Ok(kubeconfig) = env::var("BENCH_KUBECONFIG") {
        let ipam = format!(
            r#"{},"nodeName":"bench","kubeconfig":{kubeconfig:?}"#,
            pools(V4)
        );
        cases.push(("110 leases, kubernetes ledger", 110, ipam));
    }
    cases.extend([
        ("1,000 leases", 1000, pools(V4)),
        ("10,000 leases", 10_000, pools(V4)),
    ]);
    cases.retain(|(label, ..)| label.contains(filter));
    let with_bursts = BURST_LABEL.contains(filter);
    if cases.is_empty() && !with_bursts {
        return Ok(());
    }

    let rival = bench.baseline.as_ref().map_or("host-local", |_| "baseline");
    println!(
        "| Median / p99, ms | Floor | block-ipam | {rival} | block-ipam ÷ floor | {rival} ÷ floor |"
    );
    println!("|---|--:|--:|--:|--:|--:|");
    let mut rows = Vec::new();
    for (label, leases, ipam) in &cases {
        rows.push(steady(bench, label, *leases, ipam)?);
    }
    if with_bursts {
        rows.push(bursts(bench, &pools(V4))?);
    }
    Ok(fs::write(variable("BENCH_CHART")?, chart::draw(&rows))?)
}

/// host-local with `leases` held. They are written as it writes them, since filling it by ADD
/// takes time by their square.
fn host_local<'a>(
    bench: &'a Bench,
    name: &str,
    leases: usize,
    dual: bool,
) -> Result<Contender<'a>> {
    let folder = bench.scratch.join("state").join(name);
    fs::create_dir_all(&folder)?;
    for n in 0..leases {
        let v4 = Ipv4Addr::from_bits(0x0a80_0002 + n as u32).to_string();
        let v6 = Ipv6Addr::from_bits((0xfd65_0010_0128 << 80) + 2 + n as u128).to_string();
        for (set, address) in [v4, v6].iter().enumerate().take(1 + usize::from(dual)) {
            fs::write(folder.join(address), container_id(n) + "\r\neth0")?;
            if n + 1 == leases {
                fs::write(folder.join(format!("last_reserved_ip.{set}")), address)?;
            }
        }
    }
    let v6 = if dual {
        format!(r#",[{{"subnet":"{V6}"}}]"#)
    } else {
        String::new()
    };
    let ipam = format!(r#""type":"host-local","ranges":[[{{"subnet":"{V4}"}}]{v6}]"#);
    Ok(bench.contender(&bench.host_local, name, &ipam))
}

/// What block-ipam is compared with, on a network that has `leases`.
fn rival<'a>(bench: &'a Bench, name: &str, leases: usize, ipam: &str) -> Result<Contender<'a>> {
    let Some(baseline) = &bench.baseline else {
        return host_local(bench, name, leases, ipam.contains(V6));
    };
    let baseline = bench.contender(baseline, name, ipam);
    (0..leases).try_for_each(|n| baseline.call("ADD", n).map(drop))?;
    Ok(baseline)
}

/// Each round adds a new attachment and deletes it again, so `leases` stay held.
fn steady(bench: &Bench, label: &str, leases: usize, ipam: &str) -> Result<chart::Row> {
    let name: String = label.chars().filter(char::is_ascii_alphanumeric).collect();
    let ours = bench.contender(&bench.ours, &name, ipam);
    (0..leases).try_for_each(|n| ours.call("ADD", n).map(drop))?;
    let floor = bench.contender(&bench.floor, &name, ipam);
    let theirs = rival(bench, &format!("{name}-theirs"), leases, ipam)?;
    let contenders = [&floor, &ours, &theirs];
    let mut samples: [[Samples; 3]; 2] = Default::default();
    // host-local gets fewer turns where each takes it long.
    let sparsely = leases.div_ceil(200);
    for round in 0..bench.rounds {
        for (verb, samples) in ["ADD", "DEL"].into_iter().zip(&mut samples) {
            // The order alternates, so that none always runs in another's wake.
            let order = match bench.baseline {
                Some(_) => [0, 1 + round % 2, 2 - round % 2],
                None => [round % 2, 1 - round % 2, 2],
            };
            for index in order
                .into_iter()
                .filter(|index| *index < 2 || round % sparsely == 0)
            {
                samples[index].push(contenders[index].call(verb, leases + round)?);
            }
        }
    }
    let [add, del] = &samples;
    let row = report(&format!("{label}, ADD"), add);
    report(&format!("{label}, DEL"), del);
    Ok(chart::Row {
        label: label.to_owned(),
        ..row
    })
}

fn bursts(bench: &Bench, ipam: &str) -> Result<chart::Row> {
    let mut samples: [Samples; 3] = Default::default();
    for round in 0..5 {
        let name = format!("burst{round}");
        samples[0].push(bench.contender(&bench.floor, &name, ipam).burst(BURST)?);
        samples[1].push(bench.contender(&bench.ours, &name, ipam).burst(BURST)?);
        if round == 2 {
            samples[2].push(rival(bench, "burst-theirs", 0, ipam)?.burst(BURST)?);
        }
    }
    Ok(report(BURST_LABEL, &samples))
}

fn report(label: &str, [floor, ours, theirs]: &[Samples; 3]) -> chart::Row {
    let times =
        |samples: &Samples| format!("{:.2} / {:.2}", samples.median(), samples.quantile(0.99));
    let row = chart::Row {
        label: label.to_owned(),
        ours: ours.median() / floor.median(),
        theirs: theirs.median() / floor.median(),
    };
    let (floor, ours, theirs) = (times(floor), times(ours), times(theirs));
    println!(
        "| {label} | {floor} | {ours} | {theirs} | {:.2} | {:.1} |",
        row.ours, row.theirs
    );
    row
}
