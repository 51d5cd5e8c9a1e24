//! `logFile`: one JSON line per change and per error.

use std::fs;

use crate::common::*;

fn logging(pools: &str) -> Network {
    let mut network = Network::unsurveyed(json!({"pools": pools, "ledger": "file"}));
    network.config["ipam"]["logFile"] = json!(network.path("logs/ipam.log"));
    network
}

fn lines(network: &Network) -> Vec<Value> {
    let text = fs::read_to_string(network.path("logs/ipam.log")).unwrap();
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn events(network: &Network) -> Vec<String> {
    lines(network)
        .iter()
        .map(|line| line["event"].as_str().unwrap().into())
        .collect()
}

#[test]
fn each_change_and_each_error_is_one_line() {
    let network = logging("10.0.0.0/30");
    network
        .call("ADD", "a")
        .args("K8S_POD_NAMESPACE=shop;K8S_POD_NAME=web\n\"1\"")
        .run()
        .ok();
    network.add("b").refused(100);
    network.del("a").ok();
    assert_eq!(events(&network), ["claim", "lease", "error", "release"]);

    let lines = lines(&network);
    assert_mentions(&lines[0].to_string(), &["10.0.0.0/30"]);
    assert_mentions(
        &lines[1].to_string(),
        &["10.0.0.2", "\"a\"", "eth0", "shop", "web"],
    );
    assert_eq!(lines[2]["code"], 100);
    assert_mentions(&lines[3].to_string(), &["10.0.0.2", "\"a\""]);
    for line in lines {
        assert_eq!(line["network"], "net");
        humantime::parse_rfc3339(line["time"].as_str().unwrap()).unwrap();
    }
}

#[test]
fn calls_that_change_nothing_log_nothing() {
    let network = logging("10.0.0.0/24");
    network.add("a").ok();
    let before = lines(&network);
    network.add("a").ok();
    network.del("stranger").ok();
    network.gc(&["a"]).ok();
    network.call("CHECK", "a").run().ok();
    network.call("STATUS", "").run().ok();
    assert_eq!(lines(&network), before);
}

#[test]
fn a_bad_configuration_is_logged() {
    let network = logging("junk");
    network.add("a").refused(7);
    assert_eq!(events(&network), ["error"]);
}

#[test]
fn a_credential_is_never_logged_or_printed() {
    let mut network = logging("10.0.0.0/30");
    network.config["policy"] = json!({"k8s_auth_token": "s3cret", "k8s_client_key": "s3cret"});
    fs::write(
        network.path("kubeconfig"),
        "users:\n- name: a\n  user: s3cret\n",
    )
    .unwrap();
    let broken_kubeconfig = network.call("ADD", "c").ipam("ledger", json!("kubernetes"));
    let replies = [
        network.add("a"),
        network.add("b"),
        broken_kubeconfig
            .ipam("kubeconfig", json!(network.path("kubeconfig")))
            .run(),
        network.del("a"),
    ];
    assert_eq!(
        events(&network)
            .iter()
            .filter(|event| *event == "error")
            .count(),
        2
    );
    let everything = format!("{replies:?}{:?}", lines(&network));
    assert!(!everything.contains("s3cret"), "{everything}");
}

#[test]
fn a_log_that_cannot_be_written_fails_no_call() {
    let network = logging("10.0.0.0/24");
    fs::create_dir_all(network.path("logs/ipam.log")).unwrap();
    assert_mentions(&network.add("a").ok().stderr, &["ipam.log"]);
    network.del("a").ok();
    assert_eq!(holders(&network), NONE);
}

#[test]
fn lines_of_simultaneous_calls_do_not_mix() {
    let network = logging("10.0.0.0/24");
    let calls: Vec<_> = (0..40)
        .map(|index| network.call("ADD", &format!("c{index}")).spawn())
        .collect();
    for call in calls {
        call.wait().ok();
    }
    assert_eq!(
        events(&network)
            .iter()
            .filter(|event| *event == "lease")
            .count(),
        40
    );
}
