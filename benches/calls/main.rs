//! Times whole calls of block-ipam, of host-local and of the floor, a static program that does
//! nothing. They take turns within one run, so that whatever else the machine does hits all alike.
//!
//! `scripts/bench` builds the programs and runs this.

mod chart;

use std::io::Write;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Instant;
use std::{env, fs, io};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const V4: &str = "10.128.0.0/14";
const V6: &str = "fd65:10:128::/56";
const BURST: usize = 1000;

struct Bench {
    ours: PathBuf,
    host_local: PathBuf,
    floor: PathBuf,
    scratch: PathBuf,
    netns: String,
    rounds: usize,
}

/// A program and the configuration that it is called with.
struct Contender<'a> {
    program: &'a Path,
    netns: &'a str,
    config: String,
}

impl Contender<'_> {
    fn spawn(&self, verb: &str, container: usize) -> io::Result<Child> {
        let pod = format!("IgnoreUnknown=1;K8S_POD_NAMESPACE=default;K8S_POD_NAME=web-{container}");
        Command::new(self.program)
            .env_clear()
            .envs([
                ("CNI_COMMAND", verb),
                ("CNI_IFNAME", "eth0"),
                ("CNI_PATH", "/opt/cni/bin"),
            ])
            .envs([("CNI_NETNS", self.netns), ("CNI_ARGS", &pod)])
            .env("CNI_CONTAINERID", container_id(container))
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn()
    }

    fn feed(&self, child: &mut Child) {
        if let Some(mut stdin) = child.stdin.take() {
            // The floor may be gone already. Any other program fails without its configuration.
            let _ = stdin.write_all(self.config.as_bytes());
        }
    }

    fn finish(&self, mut child: Child) -> Result<()> {
        match child.wait()?.success() {
            true => Ok(()),
            false => Err(format!("{:?} failed with {}", self.program, self.config).into()),
        }
    }

    /// Milliseconds from before the spawn until the exit.
    fn call(&self, verb: &str, container: usize) -> Result<f64> {
        let start = Instant::now();
        let mut child = self.spawn(verb, container)?;
        self.feed(&mut child);
        self.finish(child)?;
        Ok(start.elapsed().as_secs_f64() * 1e3)
    }

    /// All are started before any gets its configuration, so they really do meet at the lock.
    fn burst(&self) -> Result<f64> {
        let start = Instant::now();
        let mut children = (0..BURST)
            .map(|n| self.spawn("ADD", n))
            .collect::<io::Result<Vec<_>>>()?;
        children.iter_mut().for_each(|child| self.feed(child));
        children
            .into_iter()
            .try_for_each(|child| self.finish(child))?;
        Ok(start.elapsed().as_secs_f64() * 1e3)
    }
}

fn container_id(number: usize) -> String {
    format!(
        "{:016x}",
        (number as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    )
    .repeat(4)
}

#[derive(Default)]
struct Samples(Vec<f64>);

impl Samples {
    fn quantile(&self, share: f64) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted
            .get(((sorted.len() as f64 - 1.0) * share).round() as usize)
            .copied()
            .unwrap_or(f64::NAN)
    }

    fn median(&self) -> f64 {
        self.quantile(0.5)
    }
}

impl Bench {
    fn contender<'a>(&'a self, program: &'a Path, name: &str, ipam: &str) -> Contender<'a> {
        let data_dir = self.scratch.join("state");
        let config = format!(
            r#"{{"cniVersion":"1.0.0","name":"{name}","type":"ptp","ipam":{{{ipam},"dataDir":{data_dir:?},"routes":[{{"dst":"0.0.0.0/0"}}]}}}}"#
        );
        Contender {
            program,
            netns: &self.netns,
            config,
        }
    }

    /// host-local with `leases` held. They are written as it writes them, since filling it by ADD
    /// takes time by their square.
    fn host_local(&self, name: &str, leases: usize, dual: bool) -> Result<Contender<'_>> {
        let folder = self.scratch.join("state").join(name);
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
        Ok(self.contender(&self.host_local, name, &ipam))
    }

    /// Each round adds a new attachment and deletes it again, so `leases` stay held.
    fn steady(&self, label: &str, leases: usize, ipam: &str) -> Result<chart::Row> {
        let name: String = label.chars().filter(char::is_ascii_alphanumeric).collect();
        let ours = self.contender(&self.ours, &name, ipam);
        (0..leases).try_for_each(|n| ours.call("ADD", n).map(drop))?;
        let floor = self.contender(&self.floor, &name, ipam);
        let theirs = self.host_local(&format!("{name}-theirs"), leases, ipam.contains(V6))?;
        let contenders = [&floor, &ours, &theirs];
        let mut samples: [[Samples; 3]; 2] = Default::default();
        // host-local gets fewer turns where each takes it long.
        let sparsely = leases.div_ceil(200);
        for round in 0..self.rounds {
            for (verb, samples) in ["ADD", "DEL"].into_iter().zip(&mut samples) {
                // The order alternates, so that neither always runs in host-local's wake.
                let order = [round % 2, 1 - round % 2, 2];
                for index in order
                    .into_iter()
                    .filter(|index| *index < 2 || round % sparsely == 0)
                {
                    samples[index]
                        .0
                        .push(contenders[index].call(verb, leases + round)?);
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

    fn bursts(&self, ipam: &str) -> Result<chart::Row> {
        let mut samples: [Samples; 3] = Default::default();
        for round in 0..5 {
            let name = format!("burst{round}");
            samples[0]
                .0
                .push(self.contender(&self.floor, &name, ipam).burst()?);
            samples[1]
                .0
                .push(self.contender(&self.ours, &name, ipam).burst()?);
            if round == 2 {
                samples[2]
                    .0
                    .push(self.host_local("burst-theirs", 0, false)?.burst()?);
            }
        }
        Ok(report("1,000 ADDs at once", &samples))
    }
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

fn main() -> Result<()> {
    let variable =
        |name: &str| env::var(name).map_err(|_| format!("{name} is unset; run scripts/bench"));
    let bench = Bench {
        ours: variable("BENCH_OURS")?.into(),
        host_local: variable("BENCH_HOST_LOCAL")?.into(),
        floor: variable("BENCH_FLOOR")?.into(),
        scratch: variable("BENCH_SCRATCH")?.into(),
        netns: variable("BENCH_NETNS")?,
        rounds: variable("BENCH_ROUNDS")?.parse()?,
    };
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

    let filter = env::args().nth(1).unwrap_or_default();
    println!(
        "| Median / p99, ms | Floor | block-ipam | host-local | block-ipam ÷ floor | host-local ÷ floor |"
    );
    println!("|---|--:|--:|--:|--:|--:|");
    let mut rows = Vec::new();
    for (label, leases, ipam) in cases.iter().filter(|(label, ..)| label.contains(&filter)) {
        rows.push(bench.steady(label, *leases, ipam)?);
    }
    if "1,000 ADDs at once".contains(&filter) {
        rows.push(bench.bursts(&pools(V4))?);
    }
    Ok(fs::write(variable("BENCH_CHART")?, chart::draw(&rows))?)
}
