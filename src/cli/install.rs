use std::env;
use std::fmt::Display;
use std::io::Cursor;
use std::path::PathBuf;

use super::configs::{Configs, DEFAULT_FOLDER, contents, files_in};
use super::output::print;
use super::place::Place;
use super::status::{Result, Status};
use super::validate::checked;
use crate::install;
use crate::store::printable;

const NODE_NAME: &str = "__NODE_NAME__";

/// Put this executable, and networks, on this node
///
/// Each file is replaced in one step, so pods may be starting. Nothing is copied unless every
/// network is valid. A plugin whose place is taken is kept as NAME.original.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  block-ipam install
  block-ipam install --in-place-of host-local
  block-ipam install --networks ./net.d")]
pub struct Args {
    #[command(flatten)]
    place: Place,

    #[command(flatten)]
    networks: Networks,
}

#[derive(clap::Args)]
pub struct Networks {
    /// A folder of networks that belong on the node; __NODE_NAME__ in them stands for $NODE_NAME
    #[arg(long, value_name = "FOLDER")]
    networks: Option<PathBuf>,

    /// The runtime's folder of networks
    #[arg(long, value_name = "FOLDER", default_value = DEFAULT_FOLDER)]
    pub network_dir: PathBuf,
}

impl Networks {
    /// Each file, and where it belongs.
    pub fn files(&self) -> Result<Vec<(PathBuf, PathBuf)>> {
        let Some(folder) = &self.networks else {
            return Ok(Vec::new());
        };
        let files = files_in(folder).map_err(|it| format!("{}: {it}", folder.display()))?;
        if files.is_empty() {
            return Err(format!("{} has no .conf or .conflist file", folder.display()).into());
        }
        let with_place = |file: PathBuf| {
            let place = self.network_dir.join(file.file_name().unwrap_or_default());
            (file, place)
        };
        Ok(files.into_iter().map(with_place).collect())
    }
}

pub fn run(args: Args) -> Result<Status> {
    let mut networks = Vec::new();
    for (file, place) in args.networks.files()? {
        let text = contents(&file).and_then(|contents| for_this_node(&contents.text));
        networks.push((
            place,
            text.map_err(|it| format!("{}: {it}", file.display()))?,
        ));
    }
    args.place.enter()?;
    if !checked(Configs::sections_in(&networks)).is_whole() {
        return Err("nothing was installed".into());
    }

    if let Some(path) = install::executable(&args.place.plugin_dir)? {
        say(format_args!("installed {}", path.display()))?;
    }
    if let Some(stand_in) = args.place.stand_in()
        && stand_in.take_place()?
    {
        say(format_args!("took the place of {}", stand_in.plugin))?;
    }
    for (place, text) in networks {
        if let Some(path) = install::file(place, Cursor::new(text), 0o644)? {
            say(format_args!("installed {}", path.display()))?;
        }
    }
    Ok(Status::Fine)
}

fn for_this_node(text: &str) -> Result<String> {
    let name = env::var("NODE_NAME").unwrap_or_default();
    let is_allowed = |it| matches!(it, 'a'..='z' | '0'..='9' | '.' | '-');
    if text.contains(NODE_NAME) && (name.is_empty() || !name.chars().all(is_allowed)) {
        return Err(format!("it has {NODE_NAME}, so NODE_NAME must be this Node's name").into());
    }
    Ok(text.replace(NODE_NAME, &name))
}

pub fn say(line: impl Display) -> Result<()> {
    print(format!("{}\n", printable(&line.to_string())))
}
