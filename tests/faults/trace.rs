//! Watches a call's system calls with strace, and makes one of them go wrong.

use std::collections::BTreeMap;
use std::{fmt, fs};

use tempfile::NamedTempFile;

use crate::support::{Call, Reply};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Kill,
    Error(&'static str),
}

/// strace counts each thread's calls apart, so with the others followed, a fault meant for the
/// main thread could strike one of them first.
#[derive(Clone, Copy, PartialEq)]
pub enum Threads {
    Main,
    All,
}

/// A fault at the `nth` use of a system call.
pub struct Injection {
    fault: Fault,
    threads: Threads,
    pub syscall: String,
    nth: usize,
}

impl fmt::Display for Injection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Injection { syscall, nth, .. } = self;
        match self.fault {
            Fault::Kill => write!(f, "inject={syscall}:signal=KILL:when={nth}"),
            Fault::Error(errno) => write!(f, "inject={syscall}:error={errno}:when={nth}"),
        }
    }
}

/// Gives the reply and the log, in which each line starts with a thread's ID if all are followed.
pub fn traced(call: Call, threads: Threads, expression: &str) -> (Reply, String) {
    let log = NamedTempFile::new().unwrap();
    let path = log.path().to_str().unwrap();
    let mut words = vec!["strace", "-y", "-o", path, "-e", expression];
    words.extend((threads == Threads::All).then_some("-f"));
    let reply = call.wrapper(words).run();
    (reply, fs::read_to_string(path).unwrap())
}

/// Runs the call, and gives an injection for each system call that it made: all of them for a
/// kill, those on files and descriptors for an error.
pub fn injections(call: Call, fault: Fault, threads: Threads) -> (Reply, Vec<Injection>) {
    let class = match fault {
        Fault::Kill => "trace=all",
        Fault::Error(_) => "trace=%file,%desc,%network",
    };
    let (reply, log) = traced(call, threads, class);
    let mut counts = BTreeMap::<(&str, &str), usize>::new();
    for (start, _) in log.lines().filter_map(|line| line.split_once('(')) {
        let (thread, syscall) = start.rsplit_once(' ').unwrap_or(("", start));
        // Whether a thread is waited for depends on the scheduler; memory is not the disk's to deny.
        if !["", "execve", "futex", "mmap"].contains(&syscall) && !start.contains('<') {
            *counts.entry((thread, syscall)).or_default() += 1;
        }
    }
    let mut most = BTreeMap::new();
    for ((_, syscall), count) in counts {
        let most = most.entry(syscall).or_insert(count);
        *most = count.max(*most);
    }
    let all = most.into_iter().flat_map(|(syscall, count)| {
        (1..=count).map(move |nth| Injection {
            fault,
            threads,
            syscall: syscall.into(),
            nth,
        })
    });
    (reply, all.collect())
}

impl Injection {
    /// Runs the call with the fault, and gives the log's line for the system call that it struck.
    #[track_caller]
    pub fn run(&self, call: Call) -> (Reply, String) {
        let (reply, log) = traced(call, self.threads, &self.to_string());
        let struck = match self.fault {
            Fault::Kill => {
                let mut end = log.lines().rev();
                (end.next() == Some("+++ killed by SIGKILL +++")).then(|| end.next().unwrap())
            }
            Fault::Error(_) => log.lines().find(|line| line.ends_with("(INJECTED)")),
        };
        let struck = struck.unwrap_or_else(|| panic!("{self} did not fire:\n{log}"));
        (reply, struck.to_owned())
    }
}
