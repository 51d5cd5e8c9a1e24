//! Networks that no file in the runtime's folder has.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::cluster::{feed, text};
use crate::support::{EXE, Network, Reply, snapshot};
use crate::{block_ipam, complains, rows};

/// With no configuration, whatever this machine has in the usual folder.
fn by_state(network: &Network, args: &[&str]) -> Reply {
    let empty = network.path("net.d");
    fs::create_dir_all(&empty).unwrap();
    let place = ["--config", text(&empty), "--data-dir"];
    block_ipam(&[args, &place, &[text(&network.data_dir())]].concat())
}

#[test]
fn every_command_finds_a_network_by_its_state_as_its_last_add_had_it() {
    let mut network = Network::new(json!({"pools": "10.47.0.0/24"}));
    network.add("a").ok();
    network.config["ipam"]["pools"] = json!("10.47.0.0/23");
    network.add("b").ok();
    network
        .call("ADD", "c")
        .ipam("pools", json!("nonsense"))
        .run()
        .refused(7);

    let shown = by_state(&network, &["show", "-o", "json"]).ok().json();
    assert_eq!(
        rows(&shown["networks"][0]["pools"], &["cidr", "used"]),
        ["10.47.0.0/23 2"]
    );
    assert!(
        by_state(&network, &["check"])
            .ok()
            .stdout
            .contains("net: no findings")
    );
    assert!(
        by_state(&network, &["metrics"])
            .ok()
            .stdout
            .contains("10.47.0.0/23")
    );
    assert!(
        by_state(&network, &["gc"])
            .ok()
            .stdout
            .contains("net: nothing to do")
    );
    by_state(&network, &["release", "--container", "a"]).ok();
    assert_eq!(network.show()["pools"][0]["used"], 1);
    complains(
        &by_state(&network, &["show", "--network", "other"]),
        1,
        "no network called",
    );
}

#[test]
fn ranges_that_the_runtime_passed_are_kept_and_no_credential_or_pods_own_choice_is() {
    let network = Network::new(json!({"type": "host-local", "password": "s3cret"}));
    let runtime = json!({"ipRanges": [[{"subnet": "10.47.1.0/24"}]], "ips": ["10.47.1.9"], "token": "s3cret"});
    let call = network.call("ADD", "a").key("runtimeConfig", runtime);
    let call = call.key("policy", json!({"k8s_auth_token": "s3cret"}));
    call.key(
        "kubernetes",
        json!({"k8s_api_root": "https://me:s3cret@example.org"}),
    )
    .run()
    .ok();

    let shown = by_state(&network, &["show", "-o", "json"]).ok().json();
    assert_eq!(
        rows(&shown["networks"][0]["pools"], &["cidr", "used"]),
        ["10.47.1.0/24 1"]
    );
    let state = Vec::from_iter(snapshot(&network.data_dir()).into_values().flatten());
    assert!(!String::from_utf8_lossy(&state).contains("s3cret"));
}

#[test]
#[ignore = "needs root"]
fn state_with_no_saved_configuration_is_found_with_no_flag_and_its_dead_leases_are_freed() {
    let network = Network::new(json!({"pools": "10.47.2.0/24"}));
    let [live, lost] = ["live", "lost"].map(|pod| {
        let netns = network.netns(pod);
        network.call("ADD", pod).netns(&netns).run().ok();
        netns
    });
    drop(lost);
    fs::remove_file(network.state_dir().join("nodes/.config.json")).unwrap();
    let as_default = r#"mount -t tmpfs none /var/lib; mkdir -p /var/lib/cni/block-ipam
        mount --bind "$0" /var/lib/cni/block-ipam; exec "$@" --network net"#;
    let run = |args: &[&str]| {
        let mut shell = Command::new("unshare");
        shell
            .args(["--mount", "sh", "-ec", as_default])
            .arg(network.data_dir());
        Reply::of(shell.arg(EXE).args(args))
    };
    complains(&run(&["show"]), 0, "unknown until its next ADD");
    assert!(run(&["gc"]).ok().stdout.contains("freed 1 lease"));
    assert_eq!(
        rows(&network.show()["leases"], &["containerId", "state"]),
        ["live leased"]
    );
    network.cli(&["check"]).ok();
    drop(live);
}

const ATTACHMENTS: &str = r#"# As people write them.
apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: "k8s.cni.cncf.io/v1"
kind: NetworkAttachmentDefinition
metadata:
  name: nameless
spec:
  config: '{
    "cniVersion": "0.3.1",
    "type": "macvlan",
    "ipam": {"type": "block-ipam", "pools": "10.47.3.0/24"}
  }'
---
---
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata: {name: from-a-file}
---
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata: {name: another-plugins}
spec: {config: '{"type": "macvlan", "ipam": {"type": "dhcp"}}'}
---
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata: {name: listed}
spec:
  config: |
    {"cniVersion": "1.0.0", "name": "named", "plugins": [
      {"type": "ipvlan", "ipam": {"type": "whereabouts", "range": "10.47.4.0/24"}}]}
"#;

fn validate(input: &str) -> Reply {
    let args = ["validate", "--output", "json", "--config", "-"];
    feed(Command::new(EXE).args(args), input).into()
}

fn names(reply: &Reply) -> Vec<String> {
    rows(&reply.json()["networks"], &["name"])
}

#[test]
fn network_attachment_definitions_are_read_from_a_file_a_folder_or_standard_input() {
    let expected = ["nameless", "named"];
    assert_eq!(names(validate(ATTACHMENTS).ok()), expected);
    let from_windows = format!("\u{feff}{}", ATTACHMENTS.replace('\n', "\r\n"));
    assert_eq!(names(validate(&from_windows).ok()), expected);

    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("networks.yaml");
    fs::write(&file, ATTACHMENTS).unwrap();
    for path in [folder.path(), &file] {
        assert_eq!(
            names(block_ipam(&["validate", "-o", "json", "-c", text(path)]).ok()),
            expected
        );
    }

    let items: Vec<Value> = serde_saphyr::from_multiple(ATTACHMENTS).unwrap();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
    assert_eq!(names(validate(&list.to_string()).ok()), expected);
    assert_eq!(
        names(validate(include_str!("../../conf/block-ptp.conflist")).ok()),
        ["pods"]
    );
}

#[test]
fn a_wrong_definition_is_named_and_spoils_no_other_and_no_line_of_it_is_quoted() {
    let reply = validate(&ATTACHMENTS.replace("10.47.3.0/24", "10.47.3.0/33"));
    complains(&reply, 1, "NetworkAttachmentDefinition nameless: ");
    assert_eq!(names(&reply), ["named"]);

    let reply = validate("apiVersion: v1\ntoken: s3cret\n  kind: [");
    complains(&reply, 1, "not usable YAML");
    assert!(!reply.stderr.contains("s3cret"), "{reply:?}");
    let unquoted =
        "apiVersion: a\nkind: NetworkAttachmentDefinition\nspec: {config: {type: macvlan}}";
    complains(&validate(unquoted), 1, "must be a string that holds JSON");
    complains(&validate(""), 1, "not usable JSON");
}
