//! What commands print: JSON or tables on standard output, complaints on standard error.

use std::collections::BTreeMap;
use std::env;
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use clap::ValueEnum;
use clap::builder::styling::{AnsiColor, Style};
use comfy_table::{CellAlignment, presets};
use serde::Serialize;

use super::status::Result;
use crate::store::printable;

pub const PLAIN: Style = Style::new();
pub const TITLE: Style = Style::new().bold();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WORRYING: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
pub struct Output {
    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

impl Output {
    pub const TEXT: Output = Output {
        output: Format::Text,
    };

    /// Prints `value` as JSON, or the page that `text` writes.
    pub fn print(&self, value: &impl Serialize, text: impl FnOnce(&mut Page)) -> Result<()> {
        match self.output {
            Format::Json => print(serde_json::to_string_pretty(value)? + "\n"),
            Format::Text => {
                let mut page = Page::new();
                text(&mut page);
                print(page.text)
            }
        }
    }

    /// Prints `{"networks": […]}`, or a paragraph for each.
    pub fn networks<T: Serialize>(
        &self,
        networks: &[T],
        text: impl Fn(&mut Page, &T),
    ) -> Result<()> {
        self.with_cluster(networks, text, None::<&()>, |_, _| {})
    }

    /// The same, and then what was read from the API as `cluster`.
    pub fn with_cluster<T: Serialize, C: Serialize>(
        &self,
        networks: &[T],
        text: impl Fn(&mut Page, &T),
        cluster: Option<&C>,
        cluster_text: impl FnOnce(&mut Page, &C),
    ) -> Result<()> {
        #[derive(Serialize)]
        struct All<'a, T, C> {
            networks: &'a [T],
            #[serde(skip_serializing_if = "Option::is_none")]
            cluster: Option<&'a C>,
        }
        self.print(&All { networks, cluster }, |page| {
            for network in networks {
                page.gap();
                text(page, network);
            }
            if let Some(cluster) = cluster {
                page.gap();
                cluster_text(page, cluster);
            }
        })
    }
}

/// A closed pipe is no failure: `head` closes it when it has read enough.
pub fn print(bytes: impl AsRef<[u8]>) -> Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(bytes.as_ref()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("cannot write to standard output: {error}").into())
        }
        _ => Ok(()),
    }
}

/// What has been complained of, and when, in a process that holds back repeats.
static SAID: OnceLock<Mutex<BTreeMap<String, Instant>>> = OnceLock::new();
const REPEAT_AFTER: Duration = Duration::from_secs(600);

/// For a command that runs for ever, and meets the same problem on each pass.
pub fn hold_back_repeats() {
    SAID.get_or_init(Mutex::default);
}

pub fn complain(problem: impl Display) {
    let line = format!("block-ipam: {}\n", printable(&problem.to_string()));
    if let Some(Ok(mut said)) = SAID.get().map(Mutex::lock) {
        said.retain(|_, at| at.elapsed() < REPEAT_AFTER);
        if said.contains_key(&line) {
            return;
        }
        said.insert(line.clone(), Instant::now());
    }
    let _ = io::stderr().write_all(line.as_bytes());
}

pub fn warn(warning: impl Display) {
    complain(format_args!("warning: {warning}"));
}

/// Text for a person. Whatever goes in is made printable, so only styles can steer a terminal.
pub struct Page {
    text: String,
    colour: bool,
}

impl Page {
    fn new() -> Page {
        let refused = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || env::var_os("TERM").is_some_and(|name| name == "dumb");
        Page {
            text: String::new(),
            colour: io::stdout().is_terminal() && !refused,
        }
    }

    pub fn line(&mut self, style: Style, line: impl Display) {
        let style = if self.colour { style } else { PLAIN };
        self.text += &format!("{style}{}{style:#}\n", printable(&line.to_string()));
    }

    /// An empty line, unless the page is empty or ends with one.
    pub fn gap(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    /// Aligned columns, one line a row; nothing without rows. A title that starts with `>` is of a
    /// column of numbers.
    pub fn table<const N: usize>(
        &mut self,
        titles: [&str; N],
        rows: impl IntoIterator<Item = (Style, [String; N])>,
    ) {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING);
        table.set_header(titles.map(|title| title.trim_start_matches('>')));
        let mut styles = vec![TITLE];
        for (style, cells) in rows {
            styles.push(style);
            table.add_row(cells.map(|cell| printable(&cell)));
        }
        if table.is_empty() {
            return;
        }
        for (column, title) in table.column_iter_mut().zip(titles) {
            column.set_padding((0, 2));
            if title.starts_with('>') {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        self.gap();
        for (style, line) in styles.into_iter().zip(table.lines()) {
            self.line(style, line.trim_end());
        }
    }
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}
