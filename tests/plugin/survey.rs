//! A new network leaves alone the addresses that are already in use.

use std::path::Path;
use std::time::Duration;
use std::{fs, thread};

use crate::common::*;

#[test]
#[ignore = "needs root"]
fn a_chrooted_process_does_not_hide_the_pods_of_its_mount_namespace() {
    let network = Network::new(json!({"pools": "10.20.2.0/29"}));
    let netns = network.path("netns");
    fs::write(&netns, "").unwrap();
    // The first process, our plugin waiting for its stdin, is chrooted and sees no mount. Only `cat` does.
    let script = r#"unshare --net="$0" ip address add 10.20.2.2/29 dev lo || exit
                    exec 3<&0; cat <&3 & exec chroot "${1%/*}" /block-ipam"#;
    let words = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        script,
        netns.to_str().unwrap(),
    ];
    let mut runtime = Call::new(json!({}), "ADD", "").wrapper(words).hold();
    let root = format!("/proc/{}/root", runtime.child.id());
    while fs::read_link(&root).unwrap() == Path::new("/") {
        assert!(runtime.child.try_wait().unwrap().is_none());
        thread::sleep(Duration::from_millis(10));
    }
    assert_eq!(network.add("a").ip(), "10.20.2.3");
    runtime.wait();
}
