//! The roles that hide Kubespray's, as far as they need no node.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::ansible::{CONF, Run, kubespray, playbook, roles_with_kubespray};

/// Runs these roles as Kubespray's playbooks do, on five nodes that it never connects to.
fn run_roles(path: &str, roles: Value, vars: &Value, args: &[&str]) -> Run {
    let folder = TempDir::new().unwrap();
    let nodes = Value::from_iter((1..=5).map(|index| (format!("n{index}"), Value::Null)));
    let first = json!({"hosts": {"n1": null}});
    let inventory = json!({
        "kube_control_plane": first, "etcd": first, "kube_node": {"hosts": nodes},
        "k8s_cluster": {"vars": vars, "hosts": nodes},
    });
    let play = folder.path().join("play.json");
    let plays = json!([{"hosts": "all", "gather_facts": false, "roles": roles}]);
    fs::write(&play, plays.to_string()).unwrap();
    let mut command = playbook(folder.path(), &inventory);
    command.env("ANSIBLE_ROLES_PATH", path);
    Run::of(command.arg("--connection=local").args(args).arg(play))
}

#[test]
#[ignore = "needs Ansible"]
fn a_kubespray_that_is_too_old_or_not_on_the_path_gets_a_message() {
    // Up to 2.30, that role has dependencies and no tasks.
    let old = TempDir::new().unwrap();
    for folder in ["network_plugin/cni", "network_plugin/meta"] {
        fs::create_dir_all(old.path().join(folder)).unwrap();
    }
    let ours = format!("{CONF}/roles");
    let both = format!("{ours}:{}", old.path().display());
    for role in ["validate_inventory", "network_plugin"] {
        run_roles(&both, json!([role]), &json!({}), &[]).refused("older than 2.31");
        run_roles(&ours, json!([role]), &json!({}), &[]).refused("must name Kubespray's roles");
    }
}

#[test]
#[ignore = "needs Ansible"]
fn a_hidden_role_keeps_its_tags_defaults_and_handlers() {
    let theirs = TempDir::new().unwrap();
    let say = |words| json!({"debug": {"msg": words}, "changed_when": true});
    let (mut tagged, mut handler) = (say("said tagged"), say("said handler"));
    tagged["tags"] = "kubelet".into();
    tagged["notify"] = "restart".into();
    handler["name"] = "restart".into();
    for (folder, content) in [
        ("network_plugin/cni", json!([])),
        ("network_plugin/tasks", json!([])),
        ("kubernetes/node/tasks", json!([say("said plain"), tagged])),
        ("kubernetes/node/handlers", json!([handler])),
        ("kubernetes/node/defaults", json!({"word": "default"})),
        (
            "later/tasks",
            json!([say("said {{ word | default('none') }}")]),
        ),
    ] {
        let folder = theirs.path().join(folder);
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("main.yml"), content.to_string()).unwrap();
    }
    let path = format!("{CONF}/roles:{}", theirs.path().display());
    let roles =
        json!([{"role": "kubernetes/node", "tags": "node"}, {"role": "later", "tags": "later"}]);
    for (flag, expected) in [
        ("--tags=all", "plain tagged default handler"),
        ("--tags=node", "plain tagged handler"),
        ("--tags=kubelet", "tagged handler"),
        ("--tags=later", "default"),
        ("--skip-tags=node", "none"),
    ] {
        let run = run_roles(&path, roles.clone(), &json!({}), &["--limit=n2", flag]);
        run.changed();
        let log = run.log();
        let said = log
            .split("said ")
            .skip(1)
            .filter_map(|it| it.split('"').next());
        assert_eq!(Vec::from_iter(said).join(" "), expected, "{flag}: {log}");
    }
}

#[test]
#[ignore = "needs Ansible and KUBESPRAY"]
fn real_kubespray_lets_block_mode_have_more_nodes_and_pods_than_the_node_prefix_allows() {
    let alone = format!("{}/roles", kubespray().display());
    let with_ours = roles_with_kubespray();
    let validate = |path, more: Value| {
        let mut vars = json!({
            "kube_network_plugin": "cni", "kube_pods_subnet": "10.70.0.0/22",
            "ipv6_stack": true, "kube_pods_subnet_ipv6": "fd70::/118",
        });
        vars.as_object_mut()
            .unwrap()
            .extend(more.as_object().unwrap().clone());
        run_roles(path, json!(["validate_inventory"]), &vars, &[])
    };
    validate(&alone, json!({})).refused("Not enough ipv4 IPs");
    validate(&with_ours, json!({"kubelet_max_pods": 300})).changed_nothing();
    validate(&with_ours, json!({"block_ipam_mode": "host-local"})).refused("Not enough ipv4 IPs");
    validate(&with_ours, json!({"dns_mode": "wrong"})).refused("dns_mode");

    // The way round without our roles on the path.
    let narrow = json!({
        "kube_network_node_prefix": 28, "kube_network_node_prefix_ipv6": 124,
        "ignore_assert_errors": true,
    });
    validate(&alone, narrow).changed_nothing();
}
