//! The build for arm64, run under qemu. `scripts/arm64 test` has the plugin's own tests.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::cluster::text;
use crate::release::Release;
use crate::support::{Network, run};
use crate::{ROOT, assert_is_static};

const QEMU: &str = "qemu-aarch64-static";

fn build() -> String {
    let printed = run(Command::new(format!("{ROOT}/scripts/arm64")).arg("build"));
    printed.trim_end().to_owned()
}

#[test]
#[ignore = "needs an arm64 toolchain"]
fn each_architecture_opens_the_state_that_the_other_wrote() {
    let executable = build();
    let network = Network::new(json!({"pools": "10.72.0.0/24,fd72::/112", "blockSize": 30}));
    let on_arm64 = |verb, container: &str| {
        let call = network.call(verb, container).exe(&executable);
        call.wrapper([QEMU]).run().ok().clone()
    };
    let added = ["a", "b", "c"].map(|container| network.add(container).addresses());

    let mut check = Command::new(QEMU);
    run(check.args([
        &executable,
        "check",
        "--config",
        text(&network.config_file()),
    ]));
    assert_eq!(on_arm64("ADD", "b").addresses(), added[1]);
    let new = on_arm64("ADD", "d");
    assert_eq!(new.addresses(), ["10.72.0.5/24", "fd72::5/112"]);
    assert_eq!(new.stderr, "");
    on_arm64("DEL", "a");

    network.cli(&["check"]).ok();
    assert_eq!(network.add("d").addresses(), new.addresses());
    assert_eq!(network.show()["pools"][0]["used"], 3);
}

#[test]
#[ignore = "needs root, an arm64 toolchain, buildah, dpkg and rpm"]
fn every_release_file_is_labelled_for_arm64_and_holds_its_stripped_executable() {
    let executable = build();
    assert_is_static(Path::new(&executable));
    let sections = run(Command::new("readelf").args(["--section-headers", &executable]));
    assert!(
        sections.contains(".text") && !sections.contains(".symtab"),
        "{sections}"
    );
    let built = fs::read(&executable).unwrap();
    let release = Release::of(&executable, "arm64");
    let sh = |folder: &Path, line: &str, file: &Path| {
        run(Command::new("sh")
            .args(["-ec", line])
            .arg(file)
            .current_dir(folder))
    };
    let holds_it = |folder: &Path, file| fs::read(folder.join(file)).unwrap() == built;

    let (folder, _) = release.unpack("linux-arm64");
    let folder = folder.path();
    assert!(holds_it(folder, "block-ipam"));
    let deb = r#"dpkg-deb --extract "$0" deb; dpkg-deb --field "$0" Architecture"#;
    assert_eq!(sh(folder, deb, release.file("arm64.deb")), "arm64\n");
    assert!(holds_it(folder, "deb/opt/cni/bin/block-ipam"));
    let rpm = r#"rpm2archive - <"$0" | tar -xz; rpm --dbpath "$PWD/db" -qp --qf '%{ARCH}' "$0""#;
    assert_eq!(sh(folder, rpm, release.file("aarch64.rpm")), "aarch64");
    assert!(holds_it(folder, "opt/cni/bin/block-ipam"));

    let (image, _) = release.unpack("image-arm64");
    let json = |file: &str| -> Value {
        serde_json::from_slice(&fs::read(image.path().join(file)).unwrap()).unwrap()
    };
    let manifest = &json("manifest.json")[0];
    assert_eq!(
        json(manifest["Config"].as_str().unwrap())["architecture"],
        "arm64"
    );
    let layer = Path::new(manifest["Layers"][0].as_str().unwrap());
    sh(image.path(), r#"tar -xf "$0""#, layer);
    assert!(holds_it(image.path(), "usr/local/bin/block-ipam"));
}
