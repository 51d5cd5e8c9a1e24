//! DEL needs only the network's name and `dataDir`.

use std::fs;

use crate::common::*;

#[test]
fn del_frees_every_family_and_prints_nothing() {
    for network in both_modes("10.0.0.0/24,fd00::/64") {
        add_many(&network, "c", 2);
        assert_eq!(network.del("c0").ok().stdout, "");
        assert_eq!(holders(&network), ["c1", "c1"]);
    }
}

#[test]
fn del_of_what_is_not_held_succeeds_and_frees_nothing() {
    let network = Network::unsurveyed(json!({"pools": "10.0.0.0/30"}));
    network.del("before-any-state").ok();
    network.add("a").ok();
    network.del("a").ok();
    network.add("b").ok();
    network.del("a").ok();
    network.del("stranger").ok();
    assert_eq!(holders(&network), ["b"]);
}

#[test]
fn del_works_with_a_broken_changed_or_dummy_ipam_section() {
    let sections = [
        json!({}),
        json!({"type": 7}),
        json!({"pools": "junk", "blockSize": "many", "nonsense": [1]}),
        json!({"pools": "192.168.0.0/16", "blockSize": 28}),
        json!({"subnet": "10.9.0.0/24", "routes": 3, "logFile": 4}),
        json!({"pools": "10.0.0.0/24", "nodeName": "another"}),
        json!({"pools": "10.0.0.0/24", "nodeName": "n".repeat(999)}),
        json!({"pools": "10.0.0.0/24", "resolvConf": "/nonexistent"}),
        json!({"pools": "10.0.0.0/24", "kubeconfig": "/nonexistent"}),
        json!({"subnet": "usePodCidr", "kubeconfig": "/nonexistent"}),
        json!({"type": "calico-ipam"}),
        // What Calico's main plugin sends in place of usePodCidr.
        json!({"type": "host-local", "ranges": [[{"subnet": "0.0.0.0/0"}], [{"subnet": "::/0"}]]}),
    ];
    for section in sections {
        for mut network in both_modes("10.0.0.0/24,fd00::/64") {
            add_many(&network, "c", 2);
            network.set_ipam(section.clone());
            network.del("c0").ok();
            assert_eq!(holders(&network), ["c1", "c1"], "{section}");
        }
    }
}

#[test]
fn del_needs_no_netns_and_no_usable_args() {
    let network = Network::unsurveyed(json!({"pools": "10.0.0.0/24"}));
    add_many(&network, "c", 5);
    let del = |container| network.call("DEL", container);
    del("c0").without_env("CNI_NETNS").run().ok();
    del("c1").netns("").run().ok();
    del("c2").netns("/nonexistent").run().ok();
    del("c3").args("IP=junk;;no-equals").run().ok();
    del("c4")
        .key("prevResult", json!("junk"))
        .key("runtimeConfig", json!(1))
        .run()
        .ok();
    assert_eq!(holders(&network), NONE);
}

#[test]
#[ignore = "needs root"]
fn del_works_under_another_hostname() {
    let named = |name| {
        [
            "unshare",
            "--uts",
            "sh",
            "-c",
            r#"hostname "$0" && exec "$@""#,
            name,
        ]
    };
    for network in both_modes("10.0.0.0/24") {
        network.call("ADD", "a").wrapper(named("Before")).run().ok();
        assert!(network.state_dir().join("nodes/before").is_dir());
        network.call("DEL", "a").wrapper(named("after")).run().ok();
        assert_eq!(holders(&network), NONE);
    }
}

#[test]
fn a_del_that_could_not_free_says_so_in_words_that_containerd_takes_for_failure() {
    let network = Network::unsurveyed(json!({"pools": "10.0.0.0/24"}));
    network.add("a").ok();
    // A link into a missing folder makes opening the lock fail with ENOENT, even for root.
    let lock = network.state_dir().join("lock");
    fs::remove_file(&lock).unwrap();
    std::os::unix::fs::symlink(network.path("not found/lock"), &lock).unwrap();

    let message = network.del("a").refused(5).to_lowercase();
    assert_mentions(&message, &["lock"]);
    assert!(!message.contains("not found"), "{message}");
    assert!(!message.contains("no such file or directory"), "{message}");

    fs::remove_file(&lock).unwrap();
    assert_eq!(holders(&network), ["a"]);
    network.del("a").ok();
    assert_eq!(holders(&network), NONE);
}
