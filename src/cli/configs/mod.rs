//! Finds the networks that a command is about: in files, and by their state.

mod attachments;
mod credentials;
mod files;
mod flags;
mod loaded;
mod namesakes;
mod saved;

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

pub use credentials::{Credentials, Subject, is_kubectl_plugin};
pub use files::{contents, files_in};
pub use flags::{Configs, DEFAULT_FOLDER};
pub use loaded::{Gathered, Loaded};

use super::output::complain;
use crate::config::DEFAULT_DATA_DIR;
use crate::source::Wanted;
use crate::store::Store;

impl Configs {
    pub fn in_folder(folder: PathBuf) -> Configs {
        Configs {
            config: vec![folder],
            ..Configs::default()
        }
    }

    /// As with no flag, for a runtime that has its networks in `folder`.
    pub fn of_node(folder: &Path) -> Configs {
        Configs {
            config: Vec::from_iter(folder.exists().then(|| folder.to_owned())),
            data_dir: vec![DEFAULT_DATA_DIR.into()],
            network: None,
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
        let mut all = self.in_files();
        (all.items).retain(|loaded| self.wanted().is_none_or(|it| it.is(loaded.candidate())));
        self.not_empty(all)
    }

    /// Each definition that counts. Finding none is a failure.
    pub fn networks(&self) -> Gathered<Loaded> {
        self.not_empty(self.networks_if_any())
    }

    /// Those in files come first, and then the names that have only saved ones.
    pub fn networks_if_any(&self) -> Gathered<Loaded> {
        self.gather(self.in_files())
    }

    /// Like [`Configs::networks`], but with every one that Multus may know, be it like another.
    pub fn definitions(&self) -> Gathered<Loaded> {
        let mut sections = self.in_files();
        let is_for_multus = |section: &mut Loaded| {
            section.attachment.is_some() || section.config.whereabouts().is_some()
        };
        let mut all = Vec::from_iter(sections.items.extract_if(.., is_for_multus));
        let mut others = self.gather(sections);
        let is_new = |other: &Loaded| {
            !other.config.is_saved || all.iter().all(|it| it.name() != other.name())
        };
        others.items.retain(is_new);
        all.retain(|loaded| {
            self.wanted()
                .is_none_or(|wanted| wanted.is(loaded.candidate()))
        });
        others.items.splice(..0, all);
        self.not_empty(others)
    }

    fn gather(&self, mut sections: Gathered<Loaded>) -> Gathered<Loaded> {
        let mut networks = Gathered::<Loaded>::none(sections.failures);
        let mut names = Vec::from_iter(sections.items.iter().map(|it| it.name().to_owned()));
        let mut with_state = Vec::new();
        for folder in self.data_dirs() {
            match Store::networks_in(&folder) {
                Ok(found) => {
                    with_state.extend(found.into_iter().map(|name| (name, folder.clone())))
                }
                Err(error) => networks.keep(&folder, Err(error.into())),
            }
        }
        names.extend(with_state.iter().map(|(name, _)| name.clone()));
        let mut done = BTreeSet::new();
        for name in names
            .iter()
            .filter(|name| self.wants(name) && done.insert(*name))
        {
            let written = sections
                .items
                .extract_if(.., |section| section.name() == name);
            let folders = with_state.iter().filter(|(other, _)| other == name);
            let folders = Vec::from_iter(folders.map(|(_, folder)| folder.as_path()));
            networks.add_name(name, written.collect(), &folders);
        }
        let is_wanted = |loaded: &Loaded| self.wanted().is_none_or(|it| it.is(loaded.candidate()));
        networks.items.retain(is_wanted);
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

    pub fn wanted(&self) -> Option<Wanted<'_>> {
        self.network.as_deref().map(Wanted::parse)
    }

    fn wants(&self, name: &str) -> bool {
        self.wanted().is_none_or(|wanted| wanted.may_be(name))
    }

    pub fn not_empty(&self, mut found: Gathered<Loaded>) -> Gathered<Loaded> {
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
