//! What a call reads of a network before it does anything: each block's vacancies, and the
//! caller's own records. Other holders' records are passed over undecoded.

use super::Result;
use super::blocks::{Entry, Store};
use super::format::{self, Glance, Sieve};
use super::index::{Full, Holders, Index, is_edge};
use crate::allocate::{Attachment, Block, BlockId, Boot, Record, Vacancy};

pub struct Scan {
    /// Lowest first.
    pub blocks: Vec<Block>,
    /// The records that name the caller, past holdings included.
    pub own: Vec<Entry>,
    pub index: Index,
}

struct Scanner<'a> {
    store: &'a Store,
    boot: Boot,
    persistent: bool,
    caller: Option<&'a Attachment>,
    sieve: Sieve,
}

impl Store {
    /// Only a call for one attachment goes by the index; any other looks at every file.
    pub fn scan(&self, boot: Boot, persistent: bool, caller: Option<&Attachment>) -> Result<Scan> {
        let scanner = Scanner {
            store: self,
            boot,
            persistent,
            caller,
            sieve: Sieve::new(boot, caller.map(|caller| &*caller.container)),
        };
        let context = (boot, persistent);
        match caller.and_then(|_| scanner.scan(Index::read(self, context)?).ok()) {
            Some(scan) => Ok(scan),
            None => scanner.scan(Index::list(self, context)?),
        }
    }
}

impl Scanner<'_> {
    fn scan(&self, mut index: Index) -> Result<Scan> {
        let count = index.blocks().len();
        let (mut blocks, mut own) = (Vec::with_capacity(count), Vec::new());
        for number in 0..count {
            let (id, full) = &index.blocks()[number];
            if let (Some(full), Some(caller)) = (full, self.caller)
                && !full.holders.may_include(&caller.container)
            {
                blocks.push(full.block(id));
                continue;
            }
            let (block, holders) = self.read(id, &mut own)?;
            index.learn(number, Full::of(&block, holders));
            blocks.push(block);
        }
        Ok(Scan { blocks, own, index })
    }

    /// The block, and its holders if it is full. The caller's records are added to `own`.
    fn read(&self, id: &BlockId, own: &mut Vec<Entry>) -> Result<(Block, Holders)> {
        let (mut vacancies, mut sound, mut holders) =
            (Vec::with_capacity(64), 0, Holders::default());
        let header = self.store.read_lines(id, |offset, address, line| {
            if vacancies.last().is_none_or(|last| is_edge(id, last)) {
                holders.add(format::holder(line));
            }
            let record = match self.sieve.glance(address, line) {
                Glance::Held => return sound += 1,
                Glance::Released(at) => Record::Released { at, by: None },
                Glance::Decode => match format::decode_record(address, line) {
                    Some(record) => record,
                    None => return,
                },
            };
            sound += 1;
            vacancies.extend(Vacancy::of(&record, offset, self.boot, self.persistent));
            let named = record.attachment().zip(self.caller);
            if named.is_some_and(|(by, caller)| by.covers(caller)) {
                own.push(Entry {
                    block: id.clone(),
                    address,
                    record,
                });
            }
        })?;
        let block = Block {
            id: id.clone(),
            damaged: header.is_none() || sound < id.span().size(),
            header,
            vacancies,
        };
        Ok((block, holders))
    }
}
