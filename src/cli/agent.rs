use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{iter, thread};

use super::changes::Changed;
use super::collect::{Round, round};
use super::configs::Configs;
use super::output::{Output, complain, hold_back_repeats};
use super::place::Place;
use super::routes::{keep_claims, keep_routes, watched};
use super::status::{Result, Status};
use crate::agent::{Agent, Check, MetricsServer, Scrapes};
use crate::host::Heartbeat;
use crate::inspect::metrics::exposition;
use crate::inspect::report::Depth;
use crate::routes::{Duties, Following, REVIEW_EVERY, Router, Watched};

/// Taking them asks the API server.
const METRICS_REUSED_FOR: Duration = Duration::from_secs(10);

/// Keep running, and do what routes --watch, gc and metrics do
///
/// It also gives this node's idle addresses to nodes that ask for them, at once. It finds networks
/// as they come and go. Pods start without it, and the routes stay when it ends. Run it as root in
/// the host's namespaces. With --in-place-of, it takes that plugin's place again whenever an
/// installer has put the plugin back.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  block-ipam agent
  block-ipam agent --metrics-address 0.0.0.0:9177
  block-ipam agent --masquerade
  block-ipam agent --no-routes")]
pub struct Args {
    /// Serve /metrics, /healthz and /readyz over HTTP here, such as 127.0.0.1:9177 or [::]:9177
    #[arg(long, value_name = "IP:PORT")]
    metrics_address: Option<SocketAddr>,

    /// Leave routing to another program
    #[arg(long)]
    no_routes: bool,

    /// Keep iptables rules that forward routed pods' traffic, and masquerade what leaves their pools
    #[arg(long)]
    masquerade: bool,

    /// How often to do what gc does
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = parse_interval)]
    gc_interval: Duration,

    #[command(flatten)]
    place: Place,

    #[command(flatten)]
    configs: Configs,

    #[command(flatten)]
    output: Output,
}

fn parse_interval(word: &str) -> std::result::Result<Duration, String> {
    match humantime::parse_duration(word) {
        Ok(time) if time < Duration::from_secs(1) => Err("must be at least 1s".into()),
        parsed => parsed.map_err(|error| error.to_string()),
    }
}

/// Each duty has a thread, so that one that waits holds up no other.
pub fn run(args: Args) -> Result<Status> {
    hold_back_repeats();
    args.place.enter()?;
    if let Some(stand_in) = args.place.stand_in() {
        thread::Builder::new().spawn(move || {
            stand_in.keep_place(|taken| match taken {
                Ok(true) => complain(format_args!("took the place of {}", stand_in.plugin)),
                Ok(false) => {}
                Err(error) => complain(error),
            })
        })?;
    }
    let args = Arc::new(args);
    let duties = Duties {
        routes: !args.no_routes,
        masquerade: args.masquerade,
    };
    let has_router = duties.routes || duties.masquerade;
    let collecting = Heartbeat::new("the leases", args.gc_interval);
    let claiming = Heartbeat::new("the claims", REVIEW_EVERY);
    let routing = Heartbeat::new("the routes", REVIEW_EVERY);
    if let Some(address) = args.metrics_address {
        let mut running = vec![collecting.clone(), claiming.clone()];
        running.extend(has_router.then(|| routing.clone()));
        serve(listen(address)?, args.clone(), running)?;
    }
    let for_gc = args.clone();
    thread::Builder::new().spawn(move || {
        for kind in iter::once(Round::Thorough).chain(iter::repeat(Round::Routine)) {
            collecting.begin_pass();
            collect(&for_gc, kind).unwrap_or_else(complain);
            thread::sleep(for_gc.gc_interval);
        }
    })?;
    let [for_routes, for_claims] = Following::for_two_threads();
    let shared = args.clone();
    let claims = move || {
        let agent = Agent::new(for_claims);
        keep_claims(agent, &shared.output, each_pass(&shared, &claiming))
    };
    if has_router {
        thread::Builder::new().spawn(claims)?;
    } else {
        claims();
    }
    let router = Router::new(for_routes, duties)?;
    keep_routes(router, &args.output, each_pass(&args, &routing))
}

fn serve(server: MetricsServer, args: Arc<Args>, threads: Vec<Arc<Heartbeat>>) -> Result<()> {
    thread::Builder::new().spawn(move || {
        let first = metrics(&args, Depth::Files);
        let take = move || metrics(&args, Depth::Node);
        let scrapes = Scrapes::new(first, take, METRICS_REUSED_FOR);
        server.serve(scrapes, checks(threads));
    })?;
    Ok(())
}

fn checks(threads: Vec<Arc<Heartbeat>>) -> Vec<Check> {
    let same = threads.clone();
    let why_unhealthy = move || same.iter().find_map(|thread| thread.why_unhealthy());
    let why_not_ready = move || threads.iter().find_map(|thread| thread.why_not_ready());
    vec![
        ("/healthz", Box::new(why_unhealthy)),
        ("/readyz", Box::new(why_not_ready)),
    ]
}

pub fn listen(address: SocketAddr) -> Result<MetricsServer> {
    let server = MetricsServer::bind(address)
        .map_err(|error| format!("cannot listen on {address}: {error}"))?;
    complain(format_args!("serving http://{}/metrics", server.address()?));
    Ok(server)
}

/// Finds the networks anew.
fn each_pass(args: &Args, heartbeat: &Heartbeat) -> impl FnMut(&mut Vec<Watched>) {
    |networks| {
        heartbeat.begin_pass();
        *networks = watched(&args.configs.networks_if_any());
    }
}

fn metrics(args: &Args, depth: Depth) -> String {
    let reports = args.configs.networks_if_any().reports(depth);
    exposition(&reports.items, reports.failures)
}

fn collect(args: &Args, kind: Round) -> Result<()> {
    let mut done = round(&args.configs, &args.configs.networks_if_any(), kind);
    done.items.retain(|it| !it.changes.is_empty());
    if done.items.is_empty() {
        return Ok(());
    }
    args.output.networks(&done.items, Changed::write)
}
