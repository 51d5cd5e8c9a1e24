//! The real calico-ipam, held to what the other tests take it to do.

use std::collections::BTreeMap;

use super::calico_ipam;
use crate::differential::{Answer, play, seeds};
use crate::node::{Node, Plugin};
use crate::parity::CASES;
use crate::site::Site;

#[test]
#[ignore = "needs root, kube-apiserver and CALICO_BIN"]
fn calico_ipam_serves_the_cases_of_parity() {
    fn theirs(site: &Site, name: &str) -> Node {
        Node {
            plugin: calico_ipam(),
            ..site.node(name)
        }
    }
    CASES.iter().for_each(|case| case(theirs));
}

/// Each play checks every answer against the rules. Two plugins choose different addresses and
/// blocks, so either may then refuse a pod that the other serves.
#[test]
#[ignore = "needs root, kube-apiserver and CALICO_BIN"]
fn random_histories_are_served_as_calico_ipam_serves_them() {
    let mut tally = BTreeMap::<(&str, Answer, Answer), usize>::new();
    for seed in seeds() {
        let theirs = play(seed, &[calico_ipam()]);
        for (cluster, plugins) in [
            ("ours", vec![Plugin::Ours]),
            ("mixed", vec![Plugin::Ours, calico_ipam()]),
        ] {
            for (theirs, ours) in theirs.iter().zip(play(seed, &plugins)) {
                *tally.entry((cluster, *theirs, ours)).or_default() += 1;
            }
        }
    }
    for ((cluster, theirs, ours), count) in &tally {
        println!("tally: calico-ipam {theirs:?}, {cluster} {ours:?}: {count}");
    }
    let count = |theirs, ours| tally.get(&("ours", theirs, ours)).copied().unwrap_or(0);
    let lost = count(Answer::Served, Answer::Refused)
        .saturating_sub(count(Answer::Refused, Answer::Served));
    assert!(
        lost * 50 <= count(Answer::Served, Answer::Served),
        "{tally:?}"
    );
}
