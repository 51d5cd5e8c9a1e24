//! Finds the networks that a command is about, in the files that runtimes read.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use super::Result;
use super::output::{complain, warn};
use crate::cni::Version;
use crate::config::{Access, Config, ConfigError, Field, Json, Locator, MAX_BYTES};
use crate::evidence::Caller;
use crate::host::Doing;
use crate::inspect::report::{Depth, Report};
use crate::store::{Log, Store};
use crate::supply::Network;

const DEFAULT_FOLDER: &str = "/etc/cni/net.d";
const EXTENSIONS: [&str; 3] = ["conf", "conflist", "json"];
const OWN_TYPE: &str = "block-ipam";
/// The plugins whose name the executable may have been given.
const BORROWED_TYPES: [&str; 2] = ["host-local", "calico-ipam"];
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

#[derive(clap::Args)]
pub struct Configs {
    /// A .conf or .conflist file, or a folder of them; may be repeated
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_FOLDER)]
    config: Vec<PathBuf>,

    /// Only the network of this name
    #[arg(long, value_name = "NAME")]
    network: Option<String>,
}

/// Other credentials, for commands that write no state: the cluster cache may only be filled with
/// the network's own.
#[derive(clap::Args)]
pub struct Credentials {
    /// Use these credentials in place of the network's own; a kubelet's may not list Nodes
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

impl Credentials {
    pub fn access(&self) -> Option<Access> {
        self.kubeconfig.clone().map(Access::kubeconfig)
    }
}

/// One `ipam` section, as the plugin would be given it.
pub struct Loaded {
    pub file: PathBuf,
    pub config: Config,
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

    fn none(failures: usize) -> Gathered<T> {
        Gathered {
            items: Vec::new(),
            failures,
        }
    }
}

impl Gathered<Loaded> {
    pub fn with(mut self, credentials: &Credentials) -> Gathered<Loaded> {
        if let Some(path) = &credentials.kubeconfig {
            for loaded in &mut self.items {
                loaded.access = Some(Access::kubeconfig(path.clone()));
            }
        }
        self
    }

    pub fn try_map<T>(&self, mut work: impl FnMut(&Loaded) -> Result<T>) -> Gathered<T> {
        let mut done = Gathered::none(self.failures);
        for loaded in &self.items {
            done.keep(&loaded.file, work(loaded));
        }
        done
    }

    /// A report of each network. Looking changes nothing, so it adds nothing to `logFile` either.
    pub fn reports(mut self, depth: Depth) -> Gathered<Report> {
        for loaded in &mut self.items {
            loaded.config.locator.log_file = None;
        }
        let reports = self.visit(|network| Ok(Report::take(network, depth)?));
        reports
            .items
            .iter()
            .flat_map(|report| &report.warnings)
            .for_each(warn);
        reports
    }

    /// Opens each network for `work`.
    pub fn visit<T>(&self, mut work: impl FnMut(&Network) -> Result<T>) -> Gathered<T> {
        self.try_map(|loaded| loaded.open(&mut work))
    }
}

impl Loaded {
    pub fn open<T>(&self, work: impl FnOnce(&Network) -> Result<T>) -> Result<T> {
        let log = Log::new(&self.config.locator);
        let mut network = Network::open(&self.config, &log, Caller::Operator)?;
        if let Some(access) = &self.access {
            network.use_access(access);
        }
        work(&network)
    }
}

impl Configs {
    /// Every section that uses this plugin. Finding none is a failure.
    pub fn sections(&self) -> Gathered<Loaded> {
        let mut all = Gathered::none(0);
        for path in &self.config {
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
                let sections = self
                    .read(&file, named)
                    .unwrap_or_else(|error| vec![Err(error)]);
                sections
                    .into_iter()
                    .for_each(|section| all.keep(&file, section));
            }
        }
        if all.items.is_empty() && all.is_whole() {
            let called = self
                .network
                .as_ref()
                .map(|name| format!(" called {name:?}"));
            complain(format_args!(
                "no network{} in {:?} uses block-ipam; name its file with --config",
                called.unwrap_or_default(),
                self.config
            ));
            all.failures += 1;
        }
        all
    }

    /// One section for each network: as for runtimes, the first of its name.
    pub fn networks(&self) -> Gathered<Loaded> {
        let sections = self.sections();
        let mut networks = Gathered::<Loaded>::none(sections.failures);
        for section in sections.items {
            let name = &section.config.locator.name;
            match networks
                .items
                .iter()
                .find(|first| first.config.locator.name == *name)
            {
                Some(first) => warn(format_args!(
                    "{:?} configures network {name:?} again; the first, in {:?}, is used",
                    section.file, first.file
                )),
                None => networks.items.push(section),
            }
        }
        networks
    }

    /// A file that was `named` must be for us. One found in a folder may be another plugin's.
    fn read(&self, file: &Path, named: bool) -> Result<Vec<Result<Loaded>>> {
        let mut bytes = Vec::new();
        File::open(file)?
            .take(MAX_BYTES as u64 + 1)
            .read_to_end(&mut bytes)?;
        let text = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&bytes);
        let json = Json::parse(text);
        let plugins = match json
            .as_ref()
            .map_err(|error| error.to_string().into())
            .and_then(plugins_of)
        {
            Err(error) if !named && !String::from_utf8_lossy(text).contains(OWN_TYPE) => {
                warn(format_args!("{} is passed over: {error}", file.display()));
                return Ok(Vec::new());
            }
            plugins => plugins?,
        };
        let roots = plugins
            .iter()
            .map(Field::root)
            .collect::<std::result::Result<Vec<_>, _>>()?;
        let mut ours: Vec<_> = roots.iter().filter(|root| is_ours(root, named)).collect();
        if ours.is_empty() && named {
            let types = format!("{OWN_TYPE}, {}", BORROWED_TYPES.join(" or "));
            return Err(
                format!("no plugin has an \"ipam\" section whose \"type\" is {types}").into(),
            );
        }
        if let Some(wanted) = &self.network {
            ours.retain(|root| text_of(root, "name") == Some(wanted));
        }
        if !ours.is_empty() && text.len() < bytes.len() {
            warn(format_args!(
                "{} starts with a byte order mark, which container runtimes refuse; save it as \
                 UTF-8 without one",
                file.display()
            ));
        }
        let mut loaded = Vec::from_iter(ours.into_iter().map(|root| load(file, root)));
        // Its calls all go to Calico's own plugin, so the timers have nothing to do for it.
        loaded.retain(|it| named || !matches!(it, Err(ConfigError::CalicoEtcd(_))));
        Ok(loaded.into_iter().map(|it| Ok(it?)).collect())
    }
}

fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry.doing("list", folder)?.path();
        if EXTENSIONS
            .iter()
            .any(|end| path.extension() == Some(end.as_ref()))
            && path.is_file()
        {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

/// What each plugin with an `ipam` section would get on its standard input: a list gives its own
/// name and version to all.
fn plugins_of<'a>(json: &'a Json<'a>) -> Result<Vec<Json<'a>>> {
    let root = Field::root(json)?;
    let Some(list) = root.get("plugins") else {
        return Ok(vec![json.clone()]);
    };
    // A list may offer several versions, of which runtimes take the latest that they know.
    let offered = root
        .optional("cniVersions", Field::strings)?
        .unwrap_or_default();
    let offered = Version::ALL
        .into_iter()
        .rfind(|known| offered.iter().any(|it| it == known));
    let inherited = [
        ("name", root.optional("name", Field::text)?),
        (
            "cniVersion",
            root.optional("cniVersion", Field::text)?.max(offered),
        ),
    ];
    let mut plugins = Vec::new();
    for plugin in list.items() {
        let (Json::List(_), Json::Object(members)) = (list.json, plugin.json) else {
            return Err(list.invalid("must be a list of objects").into());
        };
        if plugin.get("ipam").is_none() {
            continue;
        }
        let mut members = members.clone();
        for (key, value) in inherited {
            members.retain(|(own, _)| !own.eq_ignore_ascii_case(key));
            members.extend(value.map(|text| (key.into(), Json::Text(text.into()))));
        }
        plugins.push(Json::Object(members));
    }
    Ok(plugins)
}

fn text_of<'a>(object: &Field<'a>, key: &str) -> Option<&'a str> {
    object.get(key)?.text().ok()
}

fn is_ours(root: &Field, named: bool) -> bool {
    let kind = root.get("ipam").and_then(|ipam| text_of(&ipam, "type"));
    kind.is_some_and(|kind| {
        kind == OWN_TYPE
            || BORROWED_TYPES.contains(&kind)
                && (named || has_our_state(root) || is_installed_as(kind))
    })
}

fn has_our_state(root: &Field) -> bool {
    Locator::read(root).is_ok_and(|locator| {
        let store = Store::at(&locator);
        matches!(store.roster(), Ok(Some(_))) || store.list().is_ok_and(|blocks| !blocks.is_empty())
    })
}

/// Whether the plugin of that name beside this executable is a copy of it. No other program has
/// its length to the byte.
fn is_installed_as(name: &str) -> bool {
    let length = |path: &Path| path.metadata().ok().map(|file| file.len());
    let same = |own: PathBuf| {
        length(&own).is_some_and(|ours| length(&own.with_file_name(name)) == Some(ours))
    };
    std::env::current_exe().is_ok_and(same)
}

fn load(file: &Path, root: &Field) -> std::result::Result<Loaded, ConfigError> {
    let config = Config::read(root, Locator::read(root)?)?;
    Ok(Loaded {
        file: file.to_owned(),
        cni_version: Version::of_add(root, &config).map_err(|error| error.to_string()),
        access: None,
        config,
    })
}
