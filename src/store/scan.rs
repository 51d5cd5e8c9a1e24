//! What a call reads of a network before it does anything: each block's vacancies, and the
//! caller's own records. Other holders' records are passed over undecoded.

use super::blocks::Entry;
use super::error::{Result, StoreError};
use super::folder::Store;
use super::format::{self, Glance, Sieve};
use super::index::{Full, Holders, Index, is_edge};
use crate::allocate::{Attachment, Block, BlockId, Boots, Record, Vacancy};

/// How much of the state a call reads before it starts.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    /// The blocks that have room.
    Room,
    /// Those, and the blocks that may name this attachment.
    Attachment(&'a Attachment),
    /// Every file, taking nothing from a cache.
    Everything,
}

impl<'a> Scope<'a> {
    pub(super) fn caller(self) -> Option<&'a Attachment> {
        match self {
            Scope::Attachment(caller) => Some(caller),
            Scope::Room | Scope::Everything => None,
        }
    }
}

pub struct Scan {
    /// Sorted.
    pub blocks: Vec<Block>,
    /// The records that name the caller, past holdings included.
    pub own: Vec<Entry>,
    /// Blocks whose files could not be read. In `blocks` they are damaged and full.
    pub unreadable: Vec<(BlockId, StoreError)>,
    pub index: Index,
}

struct Scanner<'a> {
    store: &'a Store,
    boots: &'a Boots,
    caller: Option<&'a Attachment>,
    sieve: Sieve,
}

impl Store {
    pub(super) fn scan(&self, boots: &Boots, scope: Scope) -> Result<Scan> {
        let caller = scope.caller();
        let scanner = Scanner {
            store: self,
            boots,
            caller,
            sieve: Sieve::new(boots.own, caller.map(|caller| &*caller.container)),
        };
        if !matches!(scope, Scope::Everything)
            && let Some(index) = Index::read(self, boots.own)
            && let Ok(scan) = scanner.scan(index)
            && scan.unreadable.is_empty()
        {
            return Ok(scan);
        }
        scanner.scan(Index::list(self, boots.own)?)
    }
}

impl Scanner<'_> {
    fn scan(&self, mut index: Index) -> Result<Scan> {
        let count = index.blocks().len();
        let (mut blocks, mut own, mut unreadable) = (Vec::with_capacity(count), vec![], vec![]);
        for number in 0..count {
            let (id, full) = &index.blocks()[number];
            let names_caller = |full: &Full| {
                self.caller
                    .is_some_and(|it| full.holders.may_include(&it.container))
            };
            if let Some(full) = full.as_ref().filter(|full| !names_caller(full)) {
                blocks.push(full.block(id));
                continue;
            }
            let (block, holders) = match self.read(id, &mut own) {
                Err(error @ StoreError::Io(_)) => {
                    unreadable.push((id.clone(), error));
                    (Block::unreadable(id), Holders::default())
                }
                read => read?,
            };
            index.learn(number, Full::of(&block, holders));
            blocks.push(block);
        }
        Ok(Scan {
            blocks,
            own,
            unreadable,
            index,
        })
    }

    /// The block, and its holders if it is full. The caller's records are added to `own`.
    fn read(&self, id: &BlockId, own: &mut Vec<Entry>) -> Result<(Block, Holders)> {
        let (mut vacancies, mut intact, mut holders) =
            (Vec::with_capacity(64), 0, Holders::default());
        let header = self.store.read_lines(id, |offset, address, line| {
            if vacancies.last().is_none_or(|last| is_edge(id, last)) {
                holders.add(format::holder(line));
            }
            let record = match self.sieve.glance(address, line) {
                Glance::Held => return intact += 1,
                Glance::Released(at) => Record::Released { at, by: None },
                Glance::Decode => match format::decode_record(address, line) {
                    Some(record) => record,
                    None => return,
                },
            };
            intact += 1;
            vacancies.extend(Vacancy::of(&record, offset, self.boots));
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
            damaged: header.is_none() || intact < id.span().size(),
            header,
            vacancies,
        };
        Ok((block, holders))
    }
}
