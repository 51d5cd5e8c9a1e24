use std::net::IpAddr;
use std::process::{Command, Output};

use serde_json::Value;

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
