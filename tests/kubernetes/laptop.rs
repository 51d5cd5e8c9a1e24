//! A machine that has only a kubeconfig.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::cluster::Cluster;
use crate::support::{EXE, Reply};

/// An ordinary user, with the administrator's kubeconfig in `~/.kube/config`.
pub struct Laptop<'a> {
    cluster: &'a Cluster,
    pub home: TempDir,
}

impl<'a> Laptop<'a> {
    pub fn new(cluster: &'a Cluster) -> Laptop<'a> {
        let home = TempDir::new().unwrap();
        let laptop = Laptop { cluster, home };
        fs::create_dir(laptop.path(".kube")).unwrap();
        let kubeconfig = cluster.kubectl(&["config", "view", "--flatten", "--raw"]);
        fs::write(laptop.path(".kube/config"), kubeconfig).unwrap();
        fs::copy(EXE, laptop.path("block-ipam")).unwrap();
        fs::set_permissions(&laptop.home, fs::Permissions::from_mode(0o755)).unwrap();
        laptop
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = self.cluster.on_network("cp", "setpriv");
        command.args(["--reuid=65534", "--regid=65534", "--clear-groups"]);
        command.arg(self.path(program)).current_dir(&self.home);
        command
            .env("HOME", self.home.path())
            .env_remove("KUBECONFIG");
        command
    }

    pub fn run(&self, args: &[&str]) -> Reply {
        Reply::of(self.command("block-ipam").args(args))
    }

    pub fn json(&self, args: &[&str]) -> Value {
        self.run(&[args, &["--output", "json"]].concat()).json()["cluster"].take()
    }

    /// Each as "kind network subject".
    #[track_caller]
    pub fn findings(&self) -> Vec<String> {
        let reply = self.run(&["check", "--output", "json"]);
        let found = reply.json()["cluster"]["findings"]
            .as_array()
            .unwrap()
            .clone();
        assert_eq!(
            reply.status,
            Some(i32::from(!found.is_empty())),
            "{reply:?}"
        );
        assert!(
            found
                .iter()
                .all(|it| it["remedy"].as_str().unwrap().len() > 20)
        );
        let words = |it: &Value| {
            ["kind", "network", "subject"].map(|key| it[key].as_str().unwrap().to_owned())
        };
        let mut found = Vec::from_iter(found.iter().map(|it| words(it).join(" ")));
        found.sort();
        found
    }
}
