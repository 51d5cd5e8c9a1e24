//! Seeded mutation fuzzing of the parsers. Each test runs briefly; `scripts/fuzz` runs them longer.
//!
//! A target panics if a parser's output breaks an invariant, and otherwise describes the outcome.
//! An input with a new outcome joins the corpus, which leads the search past the first checks.

use std::collections::BTreeSet;
use std::os::unix::fs::FileExt;
use std::panic::{self, AssertUnwindSafe};
use std::time::{Duration, Instant};
use std::{env, fs};

use fastrand::Rng;
use xxhash_rust::xxh64::xxh64;

use crate::address::{Address, AddressSet, is_block};
use crate::allocate::{
    Attachment, BlockId, Boot, ClaimRef, ClaimState, Header, Holder, Lease, Moment, Netns, Pod,
    Record, demands, next_block,
};
use crate::cni::parse_args;
use crate::config::{Config, ConfigError, Field, Json};
use crate::store::{Entry, Index, Store};

/// Pieces that mean something to one of the parsers, separated by `|`.
const WORDS: &str = "0|1|-1|20|31|32|33|116|127|128|255|256|4294967296|1e99|0.5|null|true|[]|{}|\
    [[]]|,|;|=|%|%0|%ff| |\n|\0|é|\\u0000|\\ud800|..|../x|/|::|::/0|::/128|0.0.0.0|0.0.0.0/0|\
    0.0.0.0/32|255.255.255.255|255.255.255.254/31|::ffff:10.0.0.1|::ffff:10.0.0.0/120|8000::/1|\
    ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff|ffff:ffff:ffff:ffff:ffff:ffff:ffff:fffc/126|\
    10.0.0.0-10.255.255.255|usePodCidr|usePodCidrIPv6|calico|kubernetes|host-local|calico-ipam|\
    leased|pinned|vacant|unused|(found)|(set-aside)|returning|ffffffffffffffff|IP|K8S_POD_NAME";

fn setting(name: &str) -> Option<u64> {
    env::var(name).ok().map(|text| text.parse().expect(name))
}

fn mutate(input: &mut Vec<u8>, other: &[u8], random: &mut Rng) {
    let is_edge = |byte: &u8| b"\",;= []{}".contains(byte);
    let at = random.usize(..=input.len());
    let end = input.len().min(at + random.usize(..16));
    let start_of_word = input[..at].iter().rposition(is_edge).map_or(0, |n| n + 1);
    let end_of_word = at + input[at..].iter().take_while(|it| !is_edge(it)).count();
    let word = WORDS
        .split('|')
        .nth(random.usize(..WORDS.split('|').count()));
    let word = word.unwrap().as_bytes().to_vec();
    let borrowed = &other[random.usize(..=other.len())..];
    let (replaced, by) = match random.u8(..12) {
        0 => (at..end, Vec::new()),
        1 => (at..input.len().min(at + 1), vec![random.u8(..)]),
        2 => (at..input.len().min(at + 1), vec![random.u8(b'0'..=b'9')]),
        3 => (at..at, input[at..end].repeat(random.usize(..40))),
        4 => (at..end, borrowed.iter().take(end - at).copied().collect()),
        5 => (at..input.len(), borrowed.to_vec()),
        6 => (at..at, word),
        7 | 8 => {
            let word = borrowed.split(is_edge).skip(1).find(|it| !it.is_empty());
            (start_of_word..end_of_word, word.unwrap_or_default().into())
        }
        _ => (start_of_word..end_of_word, word),
    };
    input.splice(replaced, by);
    input.truncate(8192);
}

fn fuzz(name: &str, mut corpus: Vec<Vec<u8>>, target: impl Fn(&[u8]) -> String) {
    let mut random = Rng::with_seed(setting("FUZZ_SEED").unwrap_or(1));
    let time = Duration::from_secs(setting("FUZZ_SECONDS").unwrap_or(0));
    let (start, seeds) = (Instant::now(), corpus.len());
    let (mut outcomes, mut runs) = (BTreeSet::new(), 0);
    while runs < 5000 || start.elapsed() < time {
        let parents = if random.bool() { seeds } else { corpus.len() };
        let mut input = corpus[random.usize(..parents)].clone();
        for _ in 0..1 << random.u8(..3) {
            let other = &corpus[random.usize(..corpus.len())];
            mutate(&mut input, other, &mut random);
        }
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| target(&input)))
            .unwrap_or_else(|_| panic!("{name} fails on b\"{}\"", input.escape_ascii()));
        if outcomes.insert(outcome) && corpus.len() < 5000 {
            corpus.push(input);
        }
        runs += 1;
    }
    println!("{name}: {runs} inputs, {} outcomes", outcomes.len());
    assert!(outcomes.len() > 3, "the mutations reach nothing new");
}

/// A message without the input that it repeats.
fn shape(message: impl ToString) -> String {
    let message = message.to_string();
    assert!(message.len() < 100_000, "{message}");
    let unquoted = message.split('"').step_by(2).flat_map(|it| it.split(' '));
    let words = unquoted.filter(|word| !word.contains(|letter: char| letter.is_ascii_digit()));
    words.take(12).collect()
}

fn seeds(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().map(|text| text.as_bytes().into()).collect()
}

fn plan_first_add(input: &[u8]) -> Result<String, ConfigError> {
    let json = Json::parse(input)?;
    let config = Config::read(&Field::root(&json)?)?;
    assert!(config.locator.folder().file_name() == Some(config.locator.name.as_ref()));
    let pod_cidrs = ["10.9.0.0/24", "fd09::/64"].map(|cidr| cidr.parse().unwrap());
    let layout = config.layout("node", &pod_cidrs)?;
    let mut taken = config.rules.exclude.clone();
    for pool in layout.pools() {
        let eligible = &pool.eligible;
        assert!(eligible.minus(&AddressSet::of(pool.cidr)).is_empty());
        assert!(eligible.intersect(&taken).is_empty());
        assert!(!pool.gateway.is_some_and(|ip| eligible.contains(ip)));
        assert!(pool.excluded() <= pool.range.size());
        taken = taken.union(eligible);
        let block = next_block(eligible, &AddressSet::default(), pool.block_size, 0);
        assert_eq!(block.is_none(), eligible.is_empty());
        assert!(block.is_none_or(|cidr| is_block(cidr) && eligible.overlaps(cidr)));
    }
    let selection = &config.selection;
    let planned = demands(
        &layout,
        selection,
        Some("a"),
        &[],
        &selection.addresses,
        false,
    );
    Ok(planned.map_or_else(shape, |demands| {
        let pools = layout
            .pools()
            .map(|pool| (pool.lease_prefix, pool.block_size));
        format!("{} {:?}", demands.len(), pools.take(1).collect::<Vec<_>>())
    }))
}

#[test]
fn any_configuration_is_refused_or_gives_disjoint_pools_with_valid_blocks() {
    let corpus = seeds(&[
        r#"{"name":"n","ipam":{"pools":"10.0.0.0/24,fd00::/112","blockSize":26,
            "blockSizeIPv6":"122","exclude":"10.0.0.9","allocateReservedIPAddresses":true}}"#,
        r#"{"name":"n","ipam":{"pools":[{"cidr":"10.0.0.0/16","name":"p","gateway":"10.0.0.9",
            "rangeStart":"10.0.0.5","rangeEnd":"10.0.9.0","exclude":["10.0.1.0/24"],
            "namespaces":["a"],"disabled":false},"10.1.0.0/30"],"ipv4_pools":["p"]}}"#,
        r#"{"name":"n","ipam":{"type":"host-local","subnet":"10.0.0.0/24","dataDir":"/d",
            "ranges":[[{"subnet":"fd00::/64","rangeEnd":"fd00::9"}]],
            "routes":[{"dst":"0.0.0.0/0","gw":"10.0.0.1","mtu":1500}]},
            "args":{"cni":{"ips":["10.0.0.7/24"]}}}"#,
        r#"{"name":"n","ipam":{"subnet":"usePodCidr","kubeconfig":"/k","assign_ipv6":"true"},
            "runtimeConfig":{"ipRanges":[[{"subnet":"10.2.0.0/31"}]],"ips":["10.2.0.1"]}}"#,
        r#"{"name":"n","type":"calico","kubernetes":{"kubeconfig":"/k"},"nodename":"n1",
            "ipam":{"ledger":"kubernetes","addressSpace":"a","pools":"10.0.0.0/8"},
            "runtimeConfig":{"io.kubernetes.cri.pod-annotations":
            {"cni.projectcalico.org/ipv4pools":"[\"10.0.0.0/8\"]"}}}"#,
    ]);
    fuzz("configuration", corpus, |input| {
        plan_first_add(input).unwrap_or_else(shape)
    });
}

const NOW: Moment = Moment {
    boot: Boot(7),
    micros: 9,
};

fn attachment() -> Attachment {
    Attachment {
        container: "abc".into(),
        ifname: "eth0".into(),
    }
}

fn lease(pod: Pod) -> Record {
    Record::Leased(Lease {
        prefix: Some(24),
        gateway: "10.0.0.1".parse().ok(),
        netns: Some(Netns {
            path: "/run/netns/a b".into(),
            inode: 1,
            seen_from: 2,
        }),
        pod,
        ..Lease::bare(Holder::Attachment(attachment()), NOW, false)
    })
}

/// A block of four records, of which the first two are held.
fn sample_block() -> (tempfile::TempDir, Store, BlockId) {
    let scratch = tempfile::tempdir().unwrap();
    let store = Store::at(scratch.path().into());
    let id = BlockId {
        cidr: "10.0.0.0/30".parse().unwrap(),
        node: "node".into(),
    };
    let header = Header {
        ledger: "kubernetes".into(),
        tenure: ClaimState::Claimed(ClaimRef {
            uid: "u".into(),
            version: "1".into(),
        }),
    };
    let by = Some(attachment());
    let records = [
        lease(Pod::default()),
        Record::Leased(Lease::bare(Holder::Found, NOW, true)),
        Record::Released { at: NOW, by },
        Record::Unused,
    ];
    store.create(&id, &header, &records).unwrap();
    (scratch, store, id)
}

#[test]
fn any_cni_args_are_refused_or_leave_the_lease_readable() {
    let corpus = seeds(&[
        "IgnoreUnknown=1;K8S_POD_NAMESPACE=default;K8S_POD_NAME=web-0;K8S_POD_UID=4b1d-77",
        "IP=10.0.0.7/24,fd00::7;K8S_POD_INFRA_CONTAINER_ID=abc;MAC=0a:58:0a:00:00:07",
    ]);
    let (_scratch, store, block) = sample_block();
    fuzz("CNI_ARGS", corpus, |input| {
        let (given, addresses) = match parse_args(&String::from_utf8_lossy(input)) {
            Ok(args) => args,
            Err(error) => return shape(error),
        };
        let entry = Entry {
            block: block.clone(),
            address: block.span().first,
            record: lease(given.clone()),
        };
        store.write(&entry, false).unwrap();
        let stored = store.read(&block).unwrap().records.remove(0).1;
        let Some(Record::Leased(Lease { pod, .. })) = stored.clone() else {
            panic!("the lease reads as {stored:?}");
        };
        assert!(given.name.starts_with(&pod.name) && given.uid.starts_with(&pod.uid));
        assert!(given.namespace.starts_with(&pod.namespace));
        let lengths = [&pod.name, &pod.namespace, &pod.uid].map(|text| text.len() / 16);
        assert_eq!(
            stored,
            Some(lease(pod)),
            "a pod's text became another field"
        );
        format!("{} {lengths:?}", addresses.len())
    });
}

/// Reads these bytes as the sample block, both as an ADD does and in full.
fn read_block(store: &Store, id: &BlockId, bytes: &[u8]) -> (Vec<u16>, String) {
    // A new file, because ext4 flushes one that is truncated.
    store.remove(id).unwrap();
    fs::write(store.path(id), bytes).unwrap();
    let (scan, contents) = match store.scan(NOW.boot, false, Some(&attachment())) {
        Ok(scan) => (scan, store.read(id).unwrap()),
        Err(error) => return (Vec::new(), shape(error)),
    };
    assert_eq!(contents.records.len(), 4);
    let vacant = Vec::from_iter(scan.blocks[0].vacancies.iter().map(|it| it.offset));
    let in_full = contents.summary(id, NOW.boot, false).vacancies;
    assert!(in_full.iter().all(|it| vacant.contains(&it.offset)));
    let records = contents.records.iter().map(|(_, record)| match record {
        Some(Record::Leased(lease)) => 2 + u8::from(lease.netns.is_some()),
        other => u8::from(other.is_some()),
    });
    let found = (contents.header.is_some(), Vec::from_iter(records));
    let outcome = format!("{found:?} {vacant:?} {}", scan.own.len());
    (vacant, outcome)
}

#[test]
fn no_damage_to_a_block_file_reads_as_a_free_address() {
    let (_scratch, store, id) = sample_block();
    let corpus = vec![fs::read(store.path(&id)).unwrap()];
    fuzz("block file", corpus, |input| {
        let (vacant, outcome) = read_block(&store, &id, input);
        assert!(vacant.iter().all(|offset| *offset >= 2));
        outcome
    });
}

/// Random damage never gets past the checksum, so here each line is given a valid one.
#[test]
fn any_block_file_with_valid_checksums_is_read_without_a_panic() {
    let (_scratch, store, id) = sample_block();
    let seal = |bodies: &[u8]| {
        let addresses = [id.span().last].into_iter().chain(id.span().addresses());
        let mut file = Vec::new();
        for (body, address) in bodies.split(|byte| *byte == b'\n').zip(addresses) {
            let mut line = body.to_vec();
            line.resize(502, b' ');
            let sum = xxh64(&line, address.offset_from(Address::LOWEST) as u64) as u32;
            file.extend(line.into_iter().chain(format!(" {sum:08x}\n").bytes()));
        }
        file
    };
    let file = fs::read(store.path(&id)).unwrap();
    let bodies = Vec::from_iter(file.chunks(512).map(|line| line[..502].trim_ascii_end()));
    let bodies = bodies.join(&b'\n');
    assert_eq!(seal(&bodies), file);
    fuzz("sealed block file", vec![bodies], |input| {
        read_block(&store, &id, &seal(input)).1
    });
}

#[test]
fn any_index_with_a_valid_checksum_is_read_without_a_panic() {
    let (scratch, store, id) = sample_block();
    let mut index = store.scan(NOW.boot, false, None).unwrap().index;
    let path = scratch.path().join("nodes/.index");
    // Twice, since making the file changes its folder's time.
    index.prepare_write(&id).unwrap();
    index = store.scan(NOW.boot, false, None).unwrap().index;
    index.prepare_write(&id).unwrap();
    let file = fs::OpenOptions::new().write(true).open(&path).unwrap();
    let corpus = vec![fs::read(&path).unwrap().split_off(8)];
    fuzz("index", corpus, |input| {
        let sealed = [&xxh64(input, 1).to_le_bytes(), input].concat();
        file.write_all_at(&sealed, 0).unwrap();
        let blocks = store
            .scan(NOW.boot, false, Some(&attachment()))
            .unwrap()
            .blocks;
        let vacant = Vec::from_iter(blocks.iter().flat_map(|block| block.vacant()));
        let index = Index::read(&store, (NOW.boot, false));
        let listed = index.iter().flat_map(Index::blocks).map(|(id, _)| id);
        format!("{:?} {}", Vec::from_iter(listed), vacant.len())
    });
}
