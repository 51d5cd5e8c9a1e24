//! The files and images that Kubespray downloads, made of this machine's programs and served on the
//! nodes' link.

use std::env;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Map, Value, json};
use tempfile::TempDir;

use crate::ansible::FIXTURES;
use crate::cluster::{Cluster, text};
use crate::image::Image;
use crate::support::{Reply, run, tool};

const URL: &str = "http://10.99.0.1:8081";

pub struct Mirror {
    folder: PathBuf,
    /// Those that lead Kubespray here.
    pub vars: Map<String, Value>,
}

impl Mirror {
    pub fn start(cluster: &Cluster) -> Mirror {
        let folder = cluster.scratch("mirror");
        fs::create_dir(&folder).unwrap();
        let server = format!("{FIXTURES}/mirror.py");
        let serve = ["env", "-C", text(&folder), "/usr/bin/python3", &server];
        cluster.run(&[&["daemon", "cp", "mirror"], &serve[..]].concat());
        let vars = Map::new();
        let mut mirror = Mirror { folder, vars };
        mirror.add_programs();
        mirror.add_images();
        mirror
    }

    fn add_programs(&mut self) {
        for name in ["kubeadm", "kubectl", "kubelet", "runc"] {
            self.add_file(name, &tool(name));
        }
        let etcd = version_of("etcd");
        let arch = run(Command::new("dpkg").arg("--print-architecture"));
        let release = format!("etcd-v{etcd}-linux-{}", arch.trim());
        let own_names = |names: [&'static str; 3]| names.map(|name| (name, tool(name)));
        let crictl = env::var_os("CRICTL").expect("CRICTL names that executable");
        // Kubespray installs etcdutl and nerdctl, but does not use them here.
        let mut of_etcd = own_names(["etcd", "etcdctl", "true"]);
        of_etcd[2].0 = "etcdutl";
        self.add_archive("etcd", &release, &of_etcd);
        self.add_archive("nerdctl", ".", &[("nerdctl", tool("true"))]);
        self.add_archive("crictl", ".", &[("crictl", crictl.into())]);
        let plugins = [
            "bandwidth",
            "host-local",
            "loopback",
            "portmap",
            "ptp",
            "tuning",
        ];
        self.add_archive("cni", ".", &plugins.map(|name| (name, tool(name))));
        let of_containerd = own_names(["containerd", "containerd-shim-runc-v2", "ctr"]);
        self.add_archive("containerd", "bin", &of_containerd);
        for (name, version) in [
            ("kube_version", version_of("kubelet")),
            ("containerd_version", version_of("containerd")),
            ("etcd_version", etcd),
        ] {
            self.vars.insert(name.into(), version.into());
        }
    }

    fn add_images(&self) {
        for name in [
            "kube-apiserver",
            "kube-controller-manager",
            "kube-scheduler",
        ] {
            self.add_image(name, &with_programs(&[name]), json!({}));
        }
        let proxy = with_programs(&["kube-proxy"]);
        add_iptables(&proxy);
        self.add_image("kube-proxy", &proxy, json!({}));
        let dns = json!({"Entrypoint": ["coredns"]});
        self.add_image("coredns", &with_programs(&["coredns"]), dns);
        // Before an upgrade, kubeadm runs it with -v.
        let pause = r#"[ "$0" = -v ] || { trap exit TERM INT; sleep 999999 & wait; }"#;
        let pause = json!({"Entrypoint": ["sh", "-c", pause]});
        self.add_image("pause", &Image::busybox(), pause);
    }

    /// As Kubespray's download of that `name`.
    pub fn add_file(&mut self, name: &str, file: &Path) {
        let digest = self.store(file);
        let url = format!("{URL}/{digest}");
        (self.vars).insert(format!("{name}_download_url"), url.into());
        // Its variables are not all named alike.
        for suffix in ["checksum", "binary_checksum", "archive_checksum"] {
            let checksum = format!("sha256:{digest}");
            (self.vars).insert(format!("{name}_{suffix}"), checksum.into());
        }
    }

    fn add_archive(&mut self, name: &str, folder: &str, files: &[(&str, PathBuf)]) {
        let root = TempDir::new().unwrap();
        let inside: PathBuf = root.path().join("in").join(folder).components().collect();
        fs::create_dir_all(&inside).unwrap();
        for (name, file) in files {
            symlink(file, inside.join(name)).unwrap();
        }
        let pack = ["-I", "gzip -1", "-chf", "archive", "-C", "in", folder];
        run(Command::new("tar").args(pack).current_dir(&root));
        self.add_file(name, &root.path().join("archive"));
    }

    /// For every repository whose last word is `name`.
    pub fn add_image(&self, name: &str, image: &Image, config: Value) {
        let [config, layer] = image.pack(config).map(|file| {
            let size = fs::metadata(&file).unwrap().len();
            (format!("sha256:{}", self.store(&file)), size)
        });
        let manifest = json!({
            "schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json",
            "config": {"mediaType": "application/vnd.oci.image.config.v1+json", "digest": config.0, "size": config.1},
            "layers": [{"mediaType": "application/vnd.oci.image.layer.v1.tar", "digest": layer.0, "size": layer.1}],
        });
        let file = self.folder.join(format!("{name}.manifest"));
        fs::write(file, manifest.to_string()).unwrap();
    }

    /// Gives its digest, which is its name here.
    fn store(&self, file: &Path) -> String {
        let digest = run(Command::new("sha256sum").arg(file))[..64].to_owned();
        fs::copy(file, self.folder.join(&digest)).unwrap();
        digest
    }
}

fn version_of(program: &str) -> String {
    let said = run(Command::new(tool(program)).arg("--version"));
    let mut numbers = said.split(|letter: char| !letter.is_ascii_digit() && letter != '.');
    let version = numbers.find(|number| number.matches('.').count() == 2);
    version.expect(&said).to_owned()
}

pub fn with_programs(names: &[&str]) -> Image {
    let image = Image::busybox();
    for name in names {
        add_with_libraries(&image, &tool(name), &format!("/usr/local/bin/{name}"));
    }
    image
}

/// With each name that it answers to, and its extensions.
pub fn add_iptables(image: &Image) {
    add_with_libraries(image, &tool("xtables-nft-multi"), "/usr/local/bin/xtables");
    for family in ["iptables", "ip6tables", "iptables-nft", "ip6tables-nft"] {
        for suffix in ["", "-save", "-restore"] {
            let link = image.path(&format!("/usr/local/bin/{family}{suffix}"));
            symlink("xtables", link).unwrap();
        }
    }
    let extensions = run(Command::new("sh").args(["-c", "ls /usr/lib/*/xtables/*"]));
    for file in extensions.lines() {
        image.copy(Path::new(file), file);
    }
    let libm = run(Command::new("sh").args(["-c", "ls /lib/*-linux-gnu/libm.so.6"]));
    image.copy(Path::new(libm.trim()), libm.trim());
}

fn add_with_libraries(image: &Image, program: &Path, to: &str) {
    image.copy(program, to);
    // It fails for a program with no library. That may still need the loader, which `true` brings.
    let needed = Reply::of(Command::new("ldd").arg(program).arg(tool("true"))).stdout;
    let is_library = |word: &&str| word.starts_with('/') && !word.ends_with(':');
    for library in needed.split_whitespace().filter(is_library) {
        image.copy(Path::new(library), library);
    }
}
