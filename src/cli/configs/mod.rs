//! Finds the networks that a command is about: in files, and by their state.

mod attachments;
mod credentials;
mod files;
mod flags;
mod loaded;
mod saved;

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

pub use credentials::{Credentials, Subject, is_kubectl_plugin};
pub use files::{contents, files_in};
pub use flags::{Configs, DEFAULT_FOLDER};
pub use loaded::{Gathered, Loaded};

use super::output::{complain, warn};
use crate::config::DEFAULT_DATA_DIR;
use crate::store::Store;

impl Configs {
    pub fn in_folder(folder: PathBuf) -> Configs {
        Configs {
            config: vec![folder],
            ..Configs::default()
        }
    }

    /// The sections of files that are yet to be written. Each file must have one.
    pub fn sections_in(files: &[(PathBuf, String)]) -> Gathered<Loaded> {
        let mut all = Gathered::none(0);
        for (file, text) in files {
            let contents = files::Contents {
                text: text.clone(),
                has_byte_order_mark: false,
            };
            all.keep_all(file, Configs::default().read(file, &contents, true));
        }
        all
    }

    /// Every section in the files that uses this plugin. Finding none is a failure.
    pub fn sections(&self) -> Gathered<Loaded> {
        self.not_empty(self.in_files())
    }

    /// One section for each network. Finding none is a failure.
    pub fn networks(&self) -> Gathered<Loaded> {
        self.not_empty(self.networks_if_any())
    }

    /// As for runtimes, the first section of a name counts. Saved ones come after those in files.
    pub fn networks_if_any(&self) -> Gathered<Loaded> {
        self.gather(|_| false)
    }

    /// Like [`Configs::networks`], but with all of those that Multus may know by one name.
    pub fn definitions(&self) -> Gathered<Loaded> {
        let is_for_multus = |section: &Loaded| {
            section.attachment.is_some() || section.config.whereabouts().is_some()
        };
        self.not_empty(self.gather(is_for_multus))
    }

    fn gather(&self, may_share_name: impl Fn(&Loaded) -> bool) -> Gathered<Loaded> {
        let sections = self.in_files();
        let mut networks = Gathered::<Loaded>::none(sections.failures);
        for section in sections.items {
            let name = &section.config.locator.name;
            match networks.called(name).filter(|_| !may_share_name(&section)) {
                Some(first) => warn(format_args!(
                    "{:?} configures network {name:?} again; the first, in {:?}, is used",
                    section.file, first.file
                )),
                None => networks.items.push(section),
            }
        }
        for folder in self.data_dirs() {
            let names = Store::networks_in(&folder).unwrap_or_else(|error| {
                networks.keep(&folder, Err(error.into()));
                Vec::new()
            });
            for name in names {
                if self.wants(&name) && networks.called(&name).is_none() {
                    networks.keep(&folder.join(&name), saved::load(&folder, &name));
                }
            }
        }
        networks
    }

    fn in_files(&self) -> Gathered<Loaded> {
        let mut all = Gathered::none(0);
        let default = Some(PathBuf::from(DEFAULT_FOLDER));
        let default = default.filter(|it| self.config.is_empty() && it.exists());
        for path in self.config.iter().chain(&default) {
            let named = !path.is_dir();
            let files = if named {
                Ok(vec![path.clone()])
            } else {
                files_in(path)
            };
            let files = files.unwrap_or_else(|error| {
                all.keep(path, Err(error));
                Vec::new()
            });
            for file in files {
                let sections = contents(&file).and_then(|it| self.read(&file, &it, named));
                all.keep_all(&file, sections);
            }
        }
        all
    }

    /// Whether the command line says where the networks are.
    pub fn are_named(&self) -> bool {
        !(self.config.is_empty() && self.data_dir.is_empty())
    }

    /// Those of this machine, unless the user is one who may not even look for them.
    pub fn own_networks(&self) -> Gathered<Loaded> {
        let is_closed =
            |folder| fs::read_dir(folder).is_err_and(|it| it.kind() == ErrorKind::PermissionDenied);
        if !self.are_named() && (is_closed(DEFAULT_FOLDER) || is_closed(DEFAULT_DATA_DIR)) {
            return Gathered::none(0);
        }
        self.networks_if_any()
    }

    fn data_dirs(&self) -> Vec<PathBuf> {
        if !self.are_named() {
            return vec![DEFAULT_DATA_DIR.into()];
        }
        self.data_dir.clone()
    }

    fn wants(&self, network: &str) -> bool {
        self.network.as_ref().is_none_or(|wanted| wanted == network)
    }

    fn not_empty(&self, mut found: Gathered<Loaded>) -> Gathered<Loaded> {
        if found.items.is_empty() && found.is_whole() {
            let called = self.network.as_ref().map(|it| format!(" called {it:?}"));
            let mut places = [self.config.clone(), self.data_dirs()].concat();
            if self.config.is_empty() {
                places.insert(0, DEFAULT_FOLDER.into());
            }
            let cluster = if self.are_named() {
                ""
            } else {
                ", or a cluster with --kubeconfig"
            };
            complain(format_args!(
                "no network{} in {places:?} uses block-ipam; name its file with --config{cluster}",
                called.unwrap_or_default()
            ));
            found.failures += 1;
        }
        found
    }
}
