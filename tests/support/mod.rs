//! What every test area shares: a scratch network, and calls to the real executable.
//!
//! ```ignore
//! let network = Network::new(json!({"pools": "10.0.0.0/24"}));
//! assert_eq!(network.add("a").addresses(), ["10.0.0.2/24"]);
//! network.call("ADD", "b").args("IP=10.0.0.2").run().refused(101);
//! assert_eq!(network.show()["pools"][0]["used"], 1);
//! ```

// Each area is its own crate and uses a part of this.
#![allow(dead_code)]

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::{env, fs};

use serde_json::{Value, json};
use tempfile::TempDir;

/// The executable under test.
pub const EXE: &str = env!("CARGO_BIN_EXE_block-ipam");

/// A real program: a CNI plugin in `CNI_PLUGINS` or Debian's folder, or anything on `PATH`.
#[track_caller]
pub fn tool(name: &str) -> PathBuf {
    let listed = |key| env::split_paths(&env::var_os(key).unwrap_or_default()).collect::<Vec<_>>();
    // Plugins come first: iproute2 also has a program called `bridge`.
    let folders = [
        listed("CNI_PLUGINS"),
        vec!["/usr/lib/cni".into()],
        listed("PATH"),
        vec!["/usr/sbin".into(), "/sbin".into()],
    ];
    let mut paths = folders.iter().flatten().map(|folder| folder.join(name));
    let found = paths.find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{name} is missing: see scripts/tools"))
}

/// Runs a command that must succeed, and gives its stdout.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let reply = Reply::of(command);
    assert!(reply.success(), "{command:?}: {reply:#?}");
    reply.stdout
}

/// Every file below a folder with its bytes, to show that nothing changed.
pub fn snapshot(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(folder).into_iter().flatten() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(snapshot(&path));
        } else {
            files.insert(path.clone(), fs::read(path).unwrap());
        }
    }
    files
}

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

    /// The same, but even as root its calls cannot survey. So it may use any CIDR, whatever
    /// addresses this machine has.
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
        if self.surveys || !nix::unistd::geteuid().is_root() {
            return call;
        }
        call.wrapper([
            "setpriv",
            "--bounding-set=-sys_admin",
            "--inh-caps=-sys_admin",
        ])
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
        let mut command = Command::new(EXE);
        command.args(args).arg("--config").arg(self.config_file());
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

/// One CNI call, being put together.
#[derive(Clone, Debug)]
#[must_use]
pub struct Call {
    config: Value,
    stdin: Option<Vec<u8>>,
    env: BTreeMap<String, OsString>,
    wrapper: Vec<OsString>,
    exe: PathBuf,
}

impl Call {
    /// With an empty `container`, as for GC, STATUS and VERSION, no attachment is named.
    pub fn new(config: Value, verb: &str, container: &str) -> Self {
        let call = Self {
            config,
            stdin: None,
            env: BTreeMap::new(),
            wrapper: Vec::new(),
            exe: EXE.into(),
        };
        let call = call
            .env("CNI_COMMAND", verb)
            .env("CNI_PATH", "/nonexistent");
        if container.is_empty() {
            return call;
        }
        let call = call.env("CNI_CONTAINERID", container);
        call.ifname("eth0").netns("/dev/null")
    }

    pub fn env(mut self, key: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.insert(key.into(), value.as_ref().into());
        self
    }

    pub fn without_env(mut self, key: &str) -> Self {
        self.env.remove(key);
        self
    }

    pub fn ifname(self, ifname: &str) -> Self {
        self.env("CNI_IFNAME", ifname)
    }

    pub fn netns(self, path: impl AsRef<Path>) -> Self {
        self.env("CNI_NETNS", path.as_ref())
    }

    /// `CNI_ARGS`.
    pub fn args(self, args: &str) -> Self {
        self.env("CNI_ARGS", args)
    }

    /// Sets a top-level key, such as `prevResult` or `runtimeConfig`, for this call only.
    pub fn key(mut self, key: &str, value: Value) -> Self {
        self.config[key] = value;
        self
    }

    /// Sets a key of `ipam` for this call only.
    pub fn ipam(mut self, key: &str, value: Value) -> Self {
        self.config["ipam"][key] = value;
        self
    }

    /// Sends these bytes in place of the configuration.
    pub fn stdin(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.stdin = Some(bytes.into());
        self
    }

    /// Calls another plugin.
    pub fn exe(mut self, path: impl Into<PathBuf>) -> Self {
        self.exe = path.into();
        self
    }

    /// Runs under a command, such as `["strace", "-f"]`. The last wrapper given is the outermost.
    pub fn wrapper(mut self, words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let words = words.into_iter().map(|word| word.as_ref().to_owned());
        self.wrapper.splice(0..0, words);
        self
    }

    /// Starts the process, which waits for its stdin: many can then be let go at once.
    pub fn hold(self) -> Running {
        let mut words = self.wrapper.into_iter().chain([self.exe.into()]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words).envs(self.env).stdin(Stdio::piped());
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        Running {
            child: command.spawn().expect("the plugin starts"),
            stdin: self.stdin.unwrap_or_else(|| self.config.to_string().into()),
        }
    }

    /// Starts the call and does not wait for it.
    pub fn spawn(self) -> Running {
        let mut running = self.hold();
        running.go();
        running
    }

    pub fn run(self) -> Reply {
        self.hold().wait()
    }
}

/// A call under way.
pub struct Running {
    pub child: Child,
    stdin: Vec<u8>,
}

impl Running {
    /// Sends stdin, if that has not been done.
    pub fn go(&mut self) {
        if let Some(mut pipe) = self.child.stdin.take() {
            // A plugin that refuses or is killed may not read it all; its reply tells.
            let _ = pipe.write_all(&self.stdin);
        }
    }

    pub fn wait(mut self) -> Reply {
        self.go();
        self.child.wait_with_output().unwrap().into()
    }
}

/// How a call or a command ended.
#[derive(Clone, Debug)]
pub struct Reply {
    /// The exit status; `None` after a signal.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Reply {
    fn from(output: Output) -> Self {
        Self {
            status: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into(),
            stderr: String::from_utf8_lossy(&output.stderr).into(),
        }
    }
}

impl Reply {
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        match command.output() {
            Ok(output) => output.into(),
            Err(error) => panic!("{command:?}: {error}"),
        }
    }

    pub fn success(&self) -> bool {
        self.status == Some(0)
    }

    /// Asserts success.
    #[track_caller]
    pub fn ok(&self) -> &Self {
        assert!(self.success(), "expected success: {self:#?}");
        self
    }

    /// Asserts a failure with this CNI code, and gives its message.
    #[track_caller]
    pub fn refused(&self, code: u64) -> String {
        assert_eq!(self.code(), Some(code), "{self:#?}");
        self.message()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("stdout is not JSON ({error}): {self:#?}"),
        }
    }

    /// The CNI code of a failure that printed one.
    pub fn code(&self) -> Option<u64> {
        let error: Value = serde_json::from_str(&self.stdout).ok()?;
        error["code"].as_u64().filter(|_| !self.success())
    }

    /// An error's `msg` and `details`, as a pod's event shows them.
    #[track_caller]
    pub fn message(&self) -> String {
        let error = self.json();
        let parts = [error["msg"].as_str(), error["details"].as_str()];
        parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
    }

    /// Asserts success, and gives the result's addresses with their prefixes, in any version's shape.
    #[track_caller]
    pub fn addresses(&self) -> Vec<String> {
        let result = self.ok().json();
        let ips = result["ips"].as_array().into_iter().flatten();
        ips.map(|ip| &ip["address"])
            .chain([&result["ip4"]["ip"], &result["ip6"]["ip"]])
            .filter_map(|address| address.as_str().map(String::from))
            .collect()
    }

    /// The same without prefixes.
    #[track_caller]
    pub fn ips(&self) -> Vec<IpAddr> {
        let parse = |address: String| address.parse::<ipnet::IpNet>().unwrap().addr();
        self.addresses().into_iter().map(parse).collect()
    }

    /// The result's only address, without its prefix.
    #[track_caller]
    pub fn ip(&self) -> String {
        let ips = self.ips();
        assert_eq!(ips.len(), 1, "{self:#?}");
        ips[0].to_string()
    }
}

/// A network namespace kept by a bind mount, as runtimes make them. Dropping it removes it.
pub struct Netns {
    pub path: PathBuf,
}

impl Netns {
    pub fn new(path: PathBuf) -> Self {
        fs::write(&path, "").unwrap();
        run(Command::new("unshare")
            .arg(format!("--net={}", path.display()))
            .args(["ip", "link", "set", "lo", "up"]));
        Self { path }
    }

    /// The words that run a program inside, for `Call::wrapper`.
    pub fn enter(&self) -> [String; 2] {
        ["nsenter".into(), format!("--net={}", self.path.display())]
    }

    /// A program to run inside.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let [nsenter, netns] = self.enter();
        let mut command = Command::new(nsenter);
        command.arg(netns).arg(program);
        command
    }

    /// Runs `ip` inside, with arguments split at spaces.
    #[track_caller]
    pub fn ip(&self, args: &str) -> String {
        run(self.command("ip").args(args.split(' ')))
    }

    /// Puts addresses, such as those of `Reply::addresses`, on `eth0`, as a main plugin would.
    pub fn configure(&self, addresses: &[impl AsRef<str>]) {
        if !self.ip("-brief link").contains("eth0") {
            self.ip("link add eth0 up type veth peer name peer0");
            self.ip("link set peer0 up");
        }
        for address in addresses.iter().map(AsRef::as_ref) {
            let nodad = if address.contains(':') { " nodad" } else { "" };
            self.ip(&format!("address add {address} dev eth0{nodad}"));
        }
    }
}

impl AsRef<Path> for Netns {
    fn as_ref(&self) -> &Path {
        &self.path
    }
}

impl Drop for Netns {
    fn drop(&mut self) {
        // Either may have been done by the test already.
        let _ = Command::new("umount").arg("-l").arg(&self.path).output();
        let _ = fs::remove_file(&self.path);
    }
}
