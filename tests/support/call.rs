use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use super::{EXE, Reply};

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
