//! Plays random histories, and holds each ADD to calico-ipam's rules. `DIFFERENTIAL_SEEDS=A..B`
//! chooses other histories.

mod history;
mod rules;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::ops::Range;

use serde_json::json;

use crate::node::{Node, Plugin, pod_args};
use crate::site::Site;
use history::{NAMESPACES, NODES, Step, history};
use rules::{Marks, Question, Settings, Wish};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Answer {
    Served,
    /// Only idle marks would have done.
    RefusedForMarks,
    /// calico-ipam would have refused too, with the addresses and blocks where they are.
    Refused,
}

pub fn seeds() -> Range<u64> {
    let given = std::env::var("DIFFERENTIAL_SEEDS").unwrap_or("0..6".into());
    let (first, end) = given.split_once("..").unwrap();
    first.parse().unwrap()..end.parse().unwrap()
}

struct Play<'a> {
    site: &'a Site<'a>,
    nodes: Vec<Node>,
    settings: Settings,
    /// By the step that started it: each running pod's node and address.
    pods: BTreeMap<usize, (usize, IpAddr)>,
}

/// The nodes take `plugins` in turn, at the start and at each switch. Returns each ADD's answer.
pub fn play(seed: u64, plugins: &[Plugin]) -> Vec<Answer> {
    let site = Site::fresh();
    NAMESPACES
        .iter()
        .for_each(|it| site.namespace(it, json!({"team": it})));
    let mut nodes = Vec::from_iter(NODES.map(|name| site.node(name)));
    for (node, plugin) in nodes.iter_mut().zip(plugins.iter().cycle()) {
        let labels = json!({"metadata": {"labels": {"name": node.name()}}});
        site.request("PATCH", &format!("/api/v1/nodes/{}", node.name()), &labels);
        node.plugin = plugin.clone();
    }
    let mut play = Play {
        site: &site,
        nodes,
        settings: Settings::default(),
        pods: BTreeMap::new(),
    };
    let mut answers = Vec::new();
    for (number, step) in history(seed).into_iter().enumerate() {
        println!("seed {seed}, step {number}: {step:?}");
        match step {
            Step::Add { node, wish } => answers.push(play.add(number, node, &wish)),
            Step::Del { step } => play.del(step),
            Step::Change(settings) => play.change(settings),
            Step::Gc { node } => play.command(node, "gc"),
            Step::Switch { node } if plugins.len() > 1 => {
                play.command(node, "hand-back");
                let plugin = &mut play.nodes[node].plugin;
                *plugin = plugins.iter().find(|it| *it != plugin).unwrap().clone();
            }
            Step::Switch { .. } => {}
        }
    }
    play.finish();
    answers
}

impl Play<'_> {
    fn add(&mut self, step: usize, index: usize, wish: &Wish) -> Answer {
        let (node, pod) = (&self.nodes[index], format!("p{step}"));
        let (blocks, held) = (
            self.site.all("ipamblocks"),
            Vec::from_iter(self.pods.values().map(|it| it.1)),
        );
        let question = Question {
            settings: &self.settings,
            blocks: &blocks,
            held: &held,
            node: node.name(),
            wish,
        };
        let reply = match wish {
            Wish::Any { namespace } => node.add_in(namespace, &pod),
            Wish::Exactly(address) => node.ask(&pod, &address.to_string()),
            Wish::From { pool } => {
                let names = json!([self.settings.pools[*pool].name]);
                node.call("ADD", &pod)
                    .args(&pod_args("red", &pod))
                    .ipam("ipv4_pools", names)
                    .run()
            }
        };
        let marks = if node.plugin == Plugin::Ours {
            Marks::Own
        } else {
            Marks::Nobodys
        };
        let context = || format!("{:?}: {reply:#?}\n{}", node.plugin, json!(blocks));
        if !reply.success() {
            assert!(!question.must_be_served(marks), "refused by {}", context());
            if question.must_be_served(Marks::Anyones) {
                return Answer::RefusedForMarks;
            }
            return Answer::Refused;
        }
        let address = reply.ips()[0];
        assert!(
            question.allows(address),
            "{address} was given by {}",
            context()
        );
        let is_due = question.must_be_served(marks) || question.is_abandoned(address);
        assert!(is_due, "served against the rules by {}", context());
        self.pods.insert(step, (index, address));
        Answer::Served
    }

    fn del(&mut self, step: usize) {
        if let Some((node, _)) = self.pods.remove(&step) {
            self.nodes[node].del(&format!("p{step}"));
        }
    }

    fn change(&mut self, settings: Settings) {
        for pool in &settings.pools {
            let selector = |key, only: Option<&str>| {
                only.map_or("all()".into(), |it| format!("{key} == '{it}'"))
            };
            self.site.pool(
                &pool.name,
                json!({
                    "cidr": pool.cidr,
                    "blockSize": pool.block_size,
                    "nodeSelector": selector("name", pool.node),
                    "namespaceSelector": selector("team", pool.namespace),
                    "assignmentMode": if pool.is_manual { "Manual" } else { "Automatic" },
                    "disabled": pool.is_disabled,
                }),
            );
        }
        self.site.put(
            "IPReservation",
            "all",
            json!({"reservedCIDRs": BTreeSet::from_iter(&settings.reserved)}),
        );
        let limits = json!({"strictAffinity": settings.is_strict, "autoAllocateBlocks": true, "maxBlocksPerHost": settings.max_blocks});
        self.site.put("IPAMConfig", "default", limits);
        self.settings = settings;
        self.nodes.iter().for_each(Node::expire);
    }

    fn command(&self, node: usize, command: &str) {
        if self.nodes[node].plugin == Plugin::Ours {
            self.nodes[node].cli(&[command]).ok();
        }
    }

    /// Once every pod has had its DEL, nothing but marks may be left.
    fn finish(mut self) {
        Vec::from_iter(self.pods.keys().copied())
            .into_iter()
            .for_each(|step| self.del(step));
        for block in self.site.blocks(None) {
            let picture = self.site.picture(&block);
            assert!(
                !picture.contains(['a', 'c']),
                "{block} has leaks: {picture}"
            );
        }
        assert_eq!(json!(self.site.all("ipamhandles")), json!([]));
        (0..NODES.len()).for_each(|node| self.command(node, "check"));
    }
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn random_histories_are_served_by_calico_ipams_rules() {
    let answers = Vec::from_iter(seeds().flat_map(|seed| play(seed, &[Plugin::Ours])));
    assert!(answers.contains(&Answer::Served) && answers.contains(&Answer::Refused));
}
