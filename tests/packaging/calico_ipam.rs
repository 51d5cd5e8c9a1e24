//! The units that keep block-ipam in calico-ipam's place, under a real systemd.

use std::thread::sleep;
use std::time::Duration;

use crate::ROOT;
use crate::cluster::{Cluster, eventually, text};
use crate::release::Release;
use crate::support::EXE;

const CALICOS: &str = "Calico's calico-ipam\n";
const SWITCH: &str = "systemctl enable --now block-ipam-calico.path";

/// Longer than the service waits before it acts.
const A_WHOLE_RUN: Duration = Duration::from_secs(3);

struct Node(Cluster);

impl Node {
    /// With Calico's plugins, and no block-ipam yet.
    fn up() -> Node {
        let node = Node(Cluster::up(1, &[("CLUSTER_SYSTEMD", "1")]));
        let image = node.0.scratch("image");
        node.sh(&format!(
            "mkdir '{image}'
             for name in calico calico-ipam; do
                 cp '{ROOT}/tests/kubespray/fixtures/calico' '{image}'/$name
             done",
            image = text(&image)
        ));
        node.run_installer();
        node
    }

    /// In the plugin folder.
    fn sh(&self, line: &str) -> String {
        self.0.sh("n1", &format!("cd /opt/cni/bin; {line}"))
    }

    /// Fails if the link comes back too early.
    fn run_installer(&self) {
        let image = self.0.scratch("image");
        self.sh(&format!(
            "'{ROOT}/tests/kubespray/fixtures/install-cni' '{}' .",
            text(&image)
        ));
    }

    /// Waits until calico-ipam is a link to `target`, and the service has ended.
    #[track_caller]
    fn await_link(&self, target: &str) {
        let state = "readlink calico-ipam || true
                     systemctl show --value --property ActiveState block-ipam-calico.service";
        eventually(&format!("calico-ipam is a link to {target}"), || {
            (self.sh(state) == format!("{target}\ninactive\n")).then_some(())
        });
    }

    fn last_run(&self) -> String {
        self.sh("systemctl show --property ExecMainStartTimestampMonotonic block-ipam-calico")
    }
}

#[test]
#[ignore = "needs root and nodes"]
fn the_link_comes_back_after_the_installer_a_boot_and_a_missed_change() {
    let node = Node::up();
    let calico = || node.sh("stat --format '%i %z' calico");
    let untouched = calico();
    node.0.run(&["plugin", "n1", EXE]);
    let verified = node.sh(&format!(
        "cp '{ROOT}'/conf/systemd/block-ipam-calico.* '{ROOT}'/conf/systemd/block-ipam-gc.* /etc/systemd/system
         systemd-analyze verify --man=no /etc/systemd/system/block-ipam-* 2>&1"
    ));
    assert_eq!(verified, "");
    node.sh(SWITCH);
    node.await_link("block-ipam");

    // A burst of changes reaches no limit, and the service's own change starts no run.
    node.sh("for i in $(seq 300); do touch other; rm other; done");
    node.run_installer();
    node.await_link("block-ipam");
    assert_eq!(node.sh("stat --format %a block-ipam"), "755\n");
    let last = node.last_run();
    // Time for a run that must not start.
    sleep(Duration::from_secs(1));
    assert_eq!(node.last_run(), last);

    // gc may fail, since the node has no network. It starts the service and the watch all the same.
    node.sh("systemctl stop block-ipam-calico.path");
    node.run_installer();
    node.sh("systemctl start block-ipam-gc.service || true");
    node.await_link("block-ipam");
    node.sh("systemctl is-active block-ipam-calico.path");
    assert_eq!(calico(), untouched);

    node.sh("systemctl stop block-ipam-calico.path");
    node.run_installer();
    node.0.run(&["poweroff", "n1"]);
    node.0.run(&["boot", "n1"]);
    node.await_link("block-ipam");

    node.sh("rm block-ipam");
    node.await_link("calico");
    assert_eq!(node.sh("./calico-ipam"), CALICOS);

    // Switching back, while a run is waiting to make the link.
    node.0.run(&["plugin", "n1", EXE]);
    node.sh("systemctl disable --now block-ipam-calico.path
             ln -sfT calico calico-ipam
             systemctl start block-ipam-gc.service || true");
    // Time for that run to make the link, which it must not.
    sleep(A_WHOLE_RUN);
    node.await_link("calico");
}

#[test]
#[ignore = "needs root, dpkg, nodes and time"]
fn the_debian_package_switches_nothing_by_itself_and_leaves_a_working_calico_ipam() {
    let release = Release::shared();
    let node = Node::up();
    // The node's /usr is the machine's, and read-only. dpkg writes to a layer over it.
    let layer = node.0.scratch("usr");
    node.sh(&format!(
        "mkdir -p '{layer}'/upper '{layer}'/work /run/units /var/lib/dpkg/updates
         mount --bind /lib/systemd/system /run/units
         mount -t overlay -o 'lowerdir=/usr,upperdir={layer}/upper,workdir={layer}/work' overlay /usr
         mount --bind /run/units /lib/systemd/system",
        layer = text(&layer)
    ));
    let install = format!("dpkg --install '{}'", text(release.file(".deb")));
    node.sh(&install);
    assert_eq!(node.sh("find /etc/systemd/system -name 'block-ipam*'"), "");
    assert_eq!(node.sh("./calico-ipam"), CALICOS);

    node.sh(SWITCH);
    node.await_link("block-ipam");
    node.sh(&install);
    assert!(node.sh("./calico-ipam -v").starts_with("block-ipam"));
    node.sh("systemctl is-active block-ipam-calico.path");

    node.sh("dpkg --remove block-ipam");
    assert_eq!(node.sh("./calico-ipam"), CALICOS);
    assert_eq!(node.sh("find /etc/systemd/system -name 'block-ipam*'"), "");
    node.run_installer();
}
