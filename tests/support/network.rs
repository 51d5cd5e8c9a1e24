use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Call, EXE, Netns, Reply, snapshot};

/// Runs a program in an empty netns, with no right to look into any other. Where an ordinary user
/// may not make one, the program sees the machine's own addresses, and no more.
static BLINDFOLD: LazyLock<&[&str]> = LazyLock::new(|| {
    const ROOT: &[&str] = &[
        "unshare",
        "--net",
        "setpriv",
        "--bounding-set=-sys_admin,-net_admin",
        "--inh-caps=-sys_admin,-net_admin",
    ];
    const USER: &[&str] = &["unshare", "--map-current-user", "--net"];
    if nix::unistd::geteuid().is_root() {
        return ROOT;
    }
    let tried = Command::new(USER[0]).args(&USER[1..]).arg("true").output();
    if tried.is_ok_and(|it| it.status.success()) {
        USER
    } else {
        &[]
    }
});

/// A network whose state is in a scratch folder.
pub struct Network {
    /// The whole configuration. Change it to reconfigure: `network.config["ipam"]["blockSize"] = ...`.
    pub config: Value,
    scratch: TempDir,
    surveys: bool,
}

impl Network {
    /// A CNI 1.1.0 network called `net`. `type` and `dataDir` are added unless `ipam` has them.
    pub fn new(ipam: Value) -> Self {
        let mut network = Self {
            config: json!({"cniVersion": "1.1.0", "name": "net", "type": "ptp"}),
            scratch: TempDir::with_prefix("block-ipam-").unwrap(),
            surveys: true,
        };
        network.set_ipam(ipam);
        network
    }

    /// The same, but its calls see nothing of this machine, even as root. So it may use any CIDR,
    /// whatever addresses the machine and its namespaces have.
    pub fn unsurveyed(ipam: Value) -> Self {
        Self {
            surveys: false,
            ..Self::new(ipam)
        }
    }

    /// Replaces the `ipam` section, completing it as `new` does.
    pub fn set_ipam(&mut self, ipam: Value) {
        let mut whole = json!({"type": "block-ipam", "dataDir": self.data_dir()});
        for (key, value) in ipam.as_object().expect("ipam is an object") {
            whole[key] = value.clone();
        }
        self.config["ipam"] = whole;
    }

    /// A path in the scratch folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// The scratch `dataDir`; the first call creates it.
    pub fn data_dir(&self) -> PathBuf {
        self.path("data")
    }

    /// `<dataDir>/<network>`.
    pub fn state_dir(&self) -> PathBuf {
        self.data_dir().join(self.config["name"].as_str().unwrap())
    }

    /// The block files of all nodes, sorted by path.
    pub fn block_files(&self) -> Vec<PathBuf> {
        let files = snapshot(&self.state_dir()).into_keys();
        files
            .filter(|path| path.extension().is_some_and(|end| end == "block"))
            .collect()
    }

    /// A call for `eth0` whose netns is no mounted netns, so its lease always counts as alive.
    pub fn call(&self, verb: &str, container: &str) -> Call {
        let call = Call::new(self.config.clone(), verb, container);
        if self.surveys {
            return call;
        }
        call.wrapper(*BLINDFOLD)
    }

    pub fn add(&self, container: &str) -> Reply {
        self.call("ADD", container).run()
    }

    pub fn del(&self, container: &str) -> Reply {
        self.call("DEL", container).run()
    }

    /// GC that keeps `eth0` of these containers.
    pub fn gc(&self, valid: &[&str]) -> Reply {
        let entry = |id| json!({"containerID": id, "ifname": "eth0"});
        let call = self.call("GC", "");
        call.key(
            "cni.dev/valid-attachments",
            valid.iter().map(entry).collect(),
        )
        .run()
    }

    /// Writes today's configuration to a `.conf` file, whole at once for readers in other threads.
    pub fn config_file(&self) -> PathBuf {
        let path = self.path("net.conf");
        let mut file = tempfile::NamedTempFile::new_in(self.scratch.path()).unwrap();
        write!(file, "{}", self.config).unwrap();
        file.persist(&path).unwrap();
        path
    }

    /// `block-ipam ARGS --config FILE`, not yet run.
    pub fn cli_command(&self, args: &[&str]) -> Command {
        let wrapper = if self.surveys { &[] } else { *BLINDFOLD };
        let mut words = wrapper.iter().chain([&EXE]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words).args(args);
        command.arg("--config").arg(self.config_file());
        command
    }

    pub fn cli(&self, args: &[&str]) -> Reply {
        Reply::of(&mut self.cli_command(args))
    }

    /// This network's entry of `show --output json`, with its blocks and leases.
    #[track_caller]
    pub fn show(&self) -> Value {
        let reply = self.cli(&["show", "--blocks", "--leases", "--output", "json"]);
        reply.ok().json()["networks"][0].take()
    }

    /// A new netns mounted in the scratch folder. Needs root.
    pub fn netns(&self, name: &str) -> Netns {
        Netns::new(self.path(&format!("netns-{name}")))
    }
}
