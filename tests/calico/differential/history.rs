//! Seeded random histories, in pools small enough to fill.

use fastrand::Rng;
use ipnet::IpNet;

use super::rules::{Pool, Settings, Wish, addresses};

pub const NODES: [&str; 4] = ["n1", "n2", "n3", "n4"];
pub const NAMESPACES: [&str; 2] = ["red", "blue"];
const STEPS: usize = 70;

/// A pool's prefix, its blocks', and that of the part which is not reserved. The last two are
/// marked: one in runs, and one as a roomy pool.
const SHAPES: [(u8, u8, u8); 6] = [
    (29, 29, 29),
    (28, 28, 28),
    (28, 30, 28),
    (27, 29, 27),
    (25, 29, 27),
    (22, 29, 27),
];

#[derive(Clone, Debug)]
pub enum Step {
    /// The pod is named after the step.
    Add {
        node: usize,
        wish: Wish,
    },
    Del {
        step: usize,
    },
    Change(Settings),
    Gc {
        node: usize,
    },
    /// In a mixed cluster, the node changes its plugin.
    Switch {
        node: usize,
    },
}

pub fn history(seed: u64) -> Vec<Step> {
    let rng = &mut Rng::with_seed(seed);
    let (mut settings, mut open) = (Settings::default(), Vec::new());
    for index in 0..rng.usize(1..=3) {
        let (prefix, block_size, unreserved) = rng.choice(SHAPES).unwrap();
        let cidr: IpNet = format!("10.53.{}.0/{prefix}", index * 4).parse().unwrap();
        let mut parts = cidr.subnets(unreserved).unwrap();
        open.extend(addresses(parts.next().unwrap()));
        settings.reserved.extend(IpNet::aggregate(&parts.collect()));
        // The first pool is open to all, so that most ADDs have one.
        let mut rarely = |word| (index > 0 && rng.u8(..4) == 0).then_some(word);
        settings.pools.push(Pool {
            name: format!("pool-{}", (index + seed as usize) % 3),
            node: rarely("n1").or(rarely("none")),
            namespace: rarely("red"),
            is_manual: rarely("").is_some(),
            is_disabled: false,
            cidr,
            block_size,
        });
    }
    settings.is_strict = rng.u8(..4) == 0;
    settings.max_blocks = rng.choice([0, 0, 1, 2]).unwrap();
    let fixed = Vec::from_iter((0..5).map(|_| *rng.choice(&open).unwrap()));
    settings
        .reserved
        .extend(fixed[..3].iter().copied().map(IpNet::from));

    let (mut steps, mut started) = (vec![Step::Change(settings.clone())], Vec::new());
    while steps.len() < STEPS {
        let (node, pool) = (rng.usize(..NODES.len()), rng.usize(..settings.pools.len()));
        let add = |wish| Step::Add { node, wish };
        let step = match rng.u8(..100) {
            ..45 => add(Wish::Any {
                namespace: rng.choice(NAMESPACES).unwrap(),
            }),
            45..53 => add(Wish::From { pool }),
            53..68 => add(Wish::Exactly(*rng.choice(&fixed).unwrap())),
            68..90 if !started.is_empty() => Step::Del {
                step: started.swap_remove(rng.usize(..started.len())),
            },
            68..93 => Step::Gc { node },
            93..96 => Step::Switch { node },
            _ => {
                match rng.u8(..4) {
                    0 => settings.is_strict ^= true,
                    1 => settings.max_blocks = rng.usize(..3),
                    2 => settings.pools[pool].is_disabled ^= true,
                    _ => settings
                        .reserved
                        .push(IpNet::from(*rng.choice(&open).unwrap())),
                }
                Step::Change(settings.clone())
            }
        };
        if matches!(step, Step::Add { .. }) {
            started.push(steps.len());
        }
        steps.push(step);
    }
    steps
}
