//! Finds the networks that a command is about: in files, and by their state.

mod attachments;
mod credentials;
mod files;
mod saved;

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

pub use credentials::{Credentials, Subject, is_kubectl_plugin};
pub use files::{contents, files_in};

use super::output::{complain, warn};
use super::{Error, Result};
use crate::cni::Version;
use crate::config::{Access, Config, ConfigError, DEFAULT_DATA_DIR, Field, Locator};
use crate::evidence::Caller;
use crate::host;
use crate::inspect::report::{Depth, Report};
use crate::node::Network;
use crate::source::Source;
use crate::store::{Log, Store};

pub const DEFAULT_FOLDER: &str = "/etc/cni/net.d";

#[derive(clap::Args, Default)]
pub struct Configs {
    /// A .conf or .conflist file, NetworkAttachmentDefinitions, a folder of either, or - for
    /// standard input; may be repeated [default: /etc/cni/net.d]
    #[arg(short, long, value_name = "FILE")]
    config: Vec<PathBuf>,

    /// Also the networks that have state in this folder; may be repeated [default without
    /// --config: /var/lib/cni/block-ipam]
    #[arg(long, value_name = "FOLDER")]
    data_dir: Vec<PathBuf>,

    /// Only the network of this name
    #[arg(long, value_name = "NAME")]
    pub network: Option<String>,
}

/// One `ipam` section, as the plugin would be given it.
pub struct Loaded {
    pub file: PathBuf,
    pub config: Config,
    /// The `NAMESPACE/NAME` of the NetworkAttachmentDefinition that it is in, if any.
    pub attachment: Option<String>,
    /// Whether `file` is the copy that ADD keeps with the state.
    pub is_saved: bool,
    /// Used in place of the network's own kubeconfig.
    access: Option<Access>,
    /// The version, or why ADD would refuse it. Only `validate` stops at a refusal.
    pub cni_version: std::result::Result<Version, String>,
}

/// The results of the networks that succeeded. A failure is printed at once and stops no other.
pub struct Gathered<T> {
    pub items: Vec<T>,
    pub failures: usize,
}

impl<T> Gathered<T> {
    pub fn is_whole(&self) -> bool {
        self.failures == 0
    }

    fn keep(&mut self, file: &Path, result: Result<T>) {
        match result {
            Ok(item) => self.items.push(item),
            Err(error) => {
                complain(format_args!("{}: {error}", file.display()));
                self.failures += 1;
            }
        }
    }

    fn keep_all(&mut self, file: &Path, results: Result<Vec<Result<T>>>) {
        for result in results.unwrap_or_else(|error| vec![Err(error)]) {
            self.keep(file, result);
        }
    }

    pub fn none(failures: usize) -> Gathered<T> {
        Gathered {
            items: Vec::new(),
            failures,
        }
    }
}

impl<T> Gathered<Option<T>> {
    /// Without the networks that the work did not apply to.
    pub fn flatten(self) -> Gathered<T> {
        Gathered {
            items: self.items.into_iter().flatten().collect(),
            failures: self.failures,
        }
    }
}

impl Gathered<Loaded> {
    fn called(&self, name: &str) -> Option<&Loaded> {
        self.items.iter().find(|it| it.config.locator.name == name)
    }

    pub fn with(mut self, credentials: &Credentials) -> Gathered<Loaded> {
        for loaded in &mut self.items {
            loaded.access = credentials.given();
        }
        self
    }

    pub fn try_map<T>(&self, mut work: impl FnMut(&Loaded) -> Result<T>) -> Gathered<T> {
        let mut done = Gathered::none(self.failures);
        for loaded in &self.items {
            let explained = |error| match &loaded.attachment {
                Some(name) => in_attachment(name, error),
                None => error,
            };
            done.keep(&loaded.file, work(loaded).map_err(explained));
        }
        done
    }

    /// A report of each network. Looking changes nothing, so it adds nothing to `logFile` either.
    pub fn reports(mut self, depth: Depth) -> Gathered<Report> {
        for loaded in &mut self.items {
            loaded.config.locator.log_file = None;
        }
        let reports = self.visit(|source| Ok(Report::take(source, depth)?));
        reports
            .items
            .iter()
            .flat_map(|report| &report.warnings)
            .for_each(warn);
        reports
    }

    /// Opens each network for `work`.
    pub fn visit<T>(&self, mut work: impl FnMut(&Source) -> Result<T>) -> Gathered<T> {
        self.try_map(|loaded| loaded.open(&mut work))
    }
}

fn in_attachment(name: &str, error: Error) -> Error {
    format!("NetworkAttachmentDefinition {name}: {error}").into()
}

impl Loaded {
    /// The name that tells it from others of its network's name, if it has one.
    pub fn definition(&self) -> &str {
        self.attachment
            .as_deref()
            .unwrap_or(&self.config.locator.name)
    }

    fn read(file: &Path, root: &Field, at: Locator) -> std::result::Result<Loaded, ConfigError> {
        let config = Config::read(root, at, host::read_text_if_there)?;
        Ok(Loaded {
            file: file.to_owned(),
            cni_version: Version::of_add(root, &config).map_err(|error| error.to_string()),
            attachment: None,
            is_saved: false,
            access: None,
            config,
        })
    }

    pub fn open<T>(&self, work: impl FnOnce(&Source) -> Result<T>) -> Result<T> {
        let log = Log::new(&self.config.locator);
        let network = Network::open(&self.config, &log, Caller::Operator)?;
        work(&Source::with_access(&network, self.access.as_ref())?)
    }
}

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
