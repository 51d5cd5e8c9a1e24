//! `install`, `uninstall`, and the agent's keeping of another plugin's place.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::json;
use tempfile::TempDir;

use crate::cluster::eventually;
use crate::support::{EXE, Network, Reply, run, snapshot, tool};
use crate::{ROOT, complains};

/// A node's folders: `bin` and `net.d`, and `new` for networks that are to be installed.
struct Node(TempDir);

impl Node {
    fn new() -> Node {
        let node = Node(TempDir::new().unwrap());
        for folder in ["bin", "new"] {
            fs::create_dir(node.path(folder)).unwrap();
        }
        node
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(EXE);
        command.args(line.split(' ')).arg("--plugin-dir=bin");
        command.current_dir(&self.0).env("NODE_NAME", "worker-1");
        command
    }

    fn run(&self, line: &str) -> Reply {
        Reply::of(self.command(line).arg("--network-dir=net.d"))
    }

    fn sh(&self, line: &str) -> String {
        run(Command::new("sh").args(["-ec", line]).current_dir(&self.0))
    }

    /// A plugin that says `words`, put in place as whereabouts' installer does it.
    fn put_plugin(&self, name: &str, words: &str) {
        self.sh(&format!(
            "printf '#!/bin/sh\\necho {words}' >plugin; chmod +x plugin; cp -f plugin bin/{name}"
        ));
    }

    fn says(&self, plugin: &str) -> String {
        self.sh(&format!("bin/{plugin} --version 2>&1"))
    }

    fn offer(&self, file: &str, pools: &str) {
        let ipam = json!({"type": "block-ipam", "pools": pools, "nodeName": "__NODE_NAME__"});
        let network = json!({"cniVersion": "1.0.0", "name": file, "type": "ptp", "ipam": ipam});
        fs::write(self.path("new").join(file), network.to_string()).unwrap();
    }
}

#[test]
fn it_places_itself_and_the_networks_once_and_uninstall_removes_the_networks() {
    let node = Node::new();
    node.offer("a.conf", "10.0.0.0/24");
    let said = &node.run("install --networks new").ok().stdout.clone();
    assert_eq!(said, "installed bin/block-ipam\ninstalled net.d/a.conf\n");
    assert!(node.says("block-ipam").starts_with("block-ipam "));
    assert!(node.sh("cat net.d/a.conf").contains(r#""worker-1""#));

    let inode = || node.path("bin/block-ipam").metadata().unwrap().ino();
    let before = inode();
    // As a Windows editor would save it.
    node.sh(r"sed -i '1s/^/\xef\xbb\xbf/' new/a.conf");
    assert_eq!(node.run("install --networks new").ok().stdout, "");
    assert_eq!(inode(), before);

    node.sh("touch net.d/other.conf");
    for said in ["removed net.d/a.conf\n", ""] {
        assert_eq!(node.run("uninstall --networks new").ok().stdout, said);
    }
    assert_eq!(
        node.sh("ls -A bin net.d | xargs"),
        "bin: block-ipam net.d: other.conf\n"
    );
}

#[test]
fn nothing_is_placed_unless_every_network_is_valid_and_the_nodes_name_is_one() {
    let node = Node::new();
    complains(&node.run("install --networks new"), 1, "has no .conf");
    node.offer("a.conf", "10.0.0.0/24");
    for name in ["", r#"a", "exclude": "10.0.0.2"#] {
        let mut install = node.command("install --networks new --network-dir net.d");
        complains(&Reply::of(install.env("NODE_NAME", name)), 1, "NODE_NAME");
    }
    node.offer("b.conf", "10.1.0.0/33");
    complains(&node.run("install --networks new"), 1, "10.1.0.0/33");
    assert!(snapshot(&node.path("bin")).is_empty() && !node.path("net.d").exists());
}

#[test]
#[ignore = "needs host-local"]
fn real_host_local_comes_back_after_an_upgrade_and_knows_the_leases() {
    let node = Node::new();
    // As k3s has it.
    symlink(tool("host-local"), node.path("bin/host-local")).unwrap();
    let network = Network::unsurveyed(json!({"type": "host-local", "subnet": "10.0.0.0/24"}));
    let add = |container| {
        let call = network
            .call("ADD", container)
            .key("cniVersion", json!("1.0.0"));
        call.exe(node.path("bin/host-local")).run().ip()
    };
    assert_eq!(add("a"), "10.0.0.2");
    node.run("install --in-place-of host-local").ok();
    assert_eq!(add("b"), "10.0.0.3");

    // Another release of ours must not be taken for the original.
    node.sh("echo older >>bin/host-local");
    let upgraded = node.run("install --in-place-of host-local");
    assert_eq!(upgraded.ok().stdout, "took the place of host-local\n");

    for said in ["put host-local back\n", ""] {
        assert_eq!(
            node.run("uninstall --in-place-of host-local").ok().stdout,
            said
        );
    }
    assert_eq!(
        fs::read_link(node.path("bin/host-local")).unwrap(),
        tool("host-local")
    );
    assert_eq!(add("c"), "10.0.0.4");
}

#[test]
fn it_stays_where_there_is_no_original_or_the_original_would_duplicate() {
    let node = Node::new();
    node.put_plugin("whereabouts", "theirs");
    for (plugin, reason) in [
        ("host-local", "no original"),
        ("whereabouts", "running pods' addresses"),
    ] {
        node.run(&format!("install --in-place-of {plugin}")).ok();
        complains(
            &node.run(&format!("uninstall --in-place-of {plugin}")),
            0,
            reason,
        );
        assert!(node.says(plugin).starts_with("block-ipam "));
    }
    assert_eq!(node.says("whereabouts.original"), "theirs\n");
    complains(&node.run("uninstall"), 2, "--in-place-of");
}

#[test]
fn an_executable_that_was_upgraded_while_it_ran_does_not_put_itself_back() {
    let node = Node::new();
    node.run("install").ok();
    // Run through a descriptor, it starts as if the upgrade had come just after its start.
    let printed = node.sh("exec 3<bin/block-ipam
        echo newer >newer; mv newer bin/block-ipam
        /proc/self/fd/3 install --plugin-dir=bin
        head -c 20 bin/block-ipam");
    assert_eq!(printed, "newer\n");
}

#[test]
fn a_link_that_is_replaced_just_after_install_starts_is_made_again() {
    let node = Node::new();
    node.run("install --in-place-of calico-ipam").ok();
    let mut install = node.command("install --in-place-of calico-ipam");
    let mut install = install.stdout(Stdio::null()).spawn().unwrap();
    let state = format!("/proc/{}/wchan", install.id());
    eventually("install waits or has ended", || {
        let waits = fs::read_to_string(&state).is_ok_and(|state| state.contains("nanosleep"));
        (waits || install.try_wait().unwrap().is_some()).then_some(())
    });
    node.sh("echo theirs >new/calico-ipam; mv new/calico-ipam bin");
    assert!(install.wait().unwrap().success());
    assert_eq!(node.sh("readlink bin/calico-ipam"), "block-ipam\n");
}

#[test]
fn the_agent_takes_the_place_again_after_an_installer_without_failing_it() {
    let fixtures = format!("{ROOT}/tests/kubespray/fixtures");
    let calicos = format!(
        "mkdir -p image; for name in calico calico-ipam; do cp '{fixtures}/calico' image/$name; done
         '{fixtures}/install-cni' image bin"
    );
    for plugin in ["calico-ipam", "host-local"] {
        let node = Node::new();
        let installer = |words| match plugin {
            "calico-ipam" => drop(node.sh(&calicos)),
            _ => node.put_plugin(plugin, words),
        };
        installer("old");
        node.run(&format!("install --in-place-of {plugin}")).ok();
        let mut agent = node.command(&format!("agent --config new --in-place-of {plugin}"));
        let mut agent = agent.stderr(Stdio::null()).spawn().unwrap();
        installer("new");
        // It is not run meanwhile, since sh would read what has taken a script's place.
        let size = |name| fs::metadata(node.path("bin").join(name)).unwrap().len();
        eventually("the place is taken again", || {
            (size(plugin) == size("block-ipam")).then_some(())
        });
        assert!(node.says(plugin).starts_with("block-ipam "));
        agent.kill().unwrap();
        agent.wait().unwrap();

        node.run(&format!("uninstall --in-place-of {plugin}")).ok();
        assert!(["new\n", "Calico's calico-ipam\n"].contains(&&*node.says(plugin)));
        assert!(node.says("block-ipam").starts_with("block-ipam "));
    }
}

#[test]
#[ignore = "needs root"]
fn a_pod_without_the_hosts_processes_does_not_install_into_itself() {
    let node = Node::new();
    let mut pod = Command::new("unshare");
    pod.args([
        "--pid",
        "--fork",
        "--mount-proc",
        EXE,
        "install",
        "--on-host",
    ]);
    let reply = Reply::of(pod.arg("--plugin-dir").arg(node.path("bin")));
    complains(&reply, 1, "hostPID");
    assert!(snapshot(&node.path("bin")).is_empty());
}

#[test]
#[ignore = "needs root"]
fn it_writes_the_nodes_defaults_which_networks_may_rely_on_and_uninstall_removes_them() {
    let node = Node::new();
    node.sh("mkdir etc work");
    let on_node = |line: &str| {
        let overlay =
            r#"mount -t overlay -o lowerdir=/etc,upperdir=etc,workdir=work none /etc; exec "$@""#;
        let mut command = Command::new("unshare");
        command
            .args(["--mount", "sh", "-ec", overlay, "-", EXE])
            .args(line.split(' '));
        Reply::of(
            command
                .args(["--plugin-dir=bin", "--network-dir=net.d"])
                .current_dir(&node.0),
        )
    };
    let file = node.path("etc/cni/net.d/block-ipam.d/block-ipam.conf");
    let defaults = || serde_json::from_slice::<serde_json::Value>(&fs::read(&file).ok()?).ok();
    let offer = |subnet| {
        let network = json!({"name": "a", "ipam": {"type": "block-ipam", "subnet": subnet}});
        fs::write(node.path("new/a.conf"), network.to_string()).unwrap();
    };
    let flags = "--networks new --node-name n1 --kubeconfig /etc/k";

    offer("junk");
    complains(
        &on_node(&format!("install {flags}")),
        1,
        "nothing was installed",
    );
    assert_eq!(defaults(), None);
    offer("usePodCidr");
    complains(
        &on_node("install --networks new"),
        1,
        "needs \"kubeconfig\"",
    );
    on_node(&format!("install {flags}")).ok();
    assert_eq!(on_node(&format!("install {flags}")).ok().stdout, "");
    on_node("install --node-name n2").ok();
    assert_eq!(
        defaults(),
        Some(json!({"nodeName": "n2", "kubeconfig": "/etc/k"}))
    );
    complains(
        &on_node("install --node-name $(NODE_NAME)"),
        2,
        "a Node's name",
    );

    let unreadable = node.path("net.d/b.conf");
    fs::write(
        &unreadable,
        r#"{"name": "b", "ipam": {"type": "block-ipam", "pools": 1}}"#,
    )
    .unwrap();
    complains(&on_node(&format!("uninstall {flags}")), 0, "defaults stay");
    assert!(file.exists());
    fs::remove_file(unreadable).unwrap();
    on_node(&format!("uninstall {flags}")).ok();
    assert!(!file.parent().unwrap().exists());
}

#[test]
fn a_network_is_not_installed_ahead_of_another_unasked() {
    let network = |name: &str, main_plugin: &str| {
        let plugin =
            json!({"type": main_plugin, "ipam": {"type": "block-ipam", "subnet": "10.0.0.0/24"}});
        json!({"cniVersion": "1.0.0", "name": name, "plugins": [plugin]}).to_string()
    };
    for (present, flags, is_installed, says) in [
        (
            &[("10-flannel", "cbr0", "flannel")][..],
            "",
            false,
            "10-flannel.conflist",
        ),
        (
            &[
                ("00-multus", "multus", "multus"),
                ("10-flannel", "cbr0", "flannel"),
            ],
            "",
            false,
            "10-flannel",
        ),
        (
            &[("10-flannel", "cbr0", "flannel")],
            " --take-over",
            true,
            "",
        ),
        (
            &[("05-cilium", "cilium", "cilium-cni")],
            "",
            true,
            "since it sorts first",
        ),
        (&[("20-earlier", "pods", "bridge")], "", true, ""),
        (
            &[
                ("10-block-ipam", "old", "ptp"),
                ("87-podman", "podman", "bridge"),
            ],
            "",
            true,
            "",
        ),
        (
            &[
                ("00-multus", "multus", "multus-shim"),
                ("99-loopback", "lo", "loopback"),
            ],
            "",
            true,
            "",
        ),
    ] {
        let node = Node::new();
        fs::write(
            node.path("new/10-block-ipam.conflist"),
            network("pods", "ptp"),
        )
        .unwrap();
        fs::create_dir(node.path("net.d")).unwrap();
        for (file, name, main_plugin) in present {
            fs::write(
                node.path(&format!("net.d/{file}.conflist")),
                network(name, main_plugin),
            )
            .unwrap();
        }
        let reply = node.run(&format!("install --networks=new{flags}"));
        let installed = node.path("net.d/10-block-ipam.conflist").exists();
        assert_eq!(
            (reply.success(), installed),
            (is_installed, is_installed),
            "{present:?}"
        );
        assert!(
            reply.stderr.contains(says) && says.is_empty() == reply.stderr.is_empty(),
            "{reply:?}"
        );
    }
}
