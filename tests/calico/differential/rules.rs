//! What calico-ipam serves, given the records. `real_calico` holds the real one to the same rules.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Pool {
    pub name: String,
    pub cidr: IpNet,
    pub block_size: u8,
    /// The only node and the only namespace that it selects. "none" is neither's name.
    pub node: Option<&'static str>,
    pub namespace: Option<&'static str>,
    pub is_manual: bool,
    pub is_disabled: bool,
}

/// The administrator's part of the records.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub pools: Vec<Pool>,
    pub reserved: Vec<IpNet>,
    pub is_strict: bool,
    /// 0 is Calico's default.
    pub max_blocks: usize,
}

#[derive(Clone, Debug)]
pub enum Wish {
    Any { namespace: &'static str },
    From { pool: usize },
    Exactly(IpAddr),
}

/// Whose idle marks a plugin can use.
#[derive(Clone, Copy, PartialEq)]
pub enum Marks {
    Nobodys,
    Own,
    Anyones,
}

/// One ADD, and the IPAMBlocks before it.
pub struct Question<'a> {
    pub settings: &'a Settings,
    pub blocks: &'a [Value],
    pub held: &'a [IpAddr],
    pub node: &'a str,
    pub wish: &'a Wish,
}

impl Question<'_> {
    pub fn must_be_served(&self, marks: Marks) -> bool {
        let pools = self.pools();
        if let Wish::Exactly(address) = self.wish {
            let may_use = |it| self.is_own(it) || !self.settings.is_strict;
            let is_there = |it| may_use(it) && self.is_free(it, *address, marks);
            return !pools.is_empty() && self.block_of(*address).is_none_or(is_there);
        }
        let addresses = pools.iter().flat_map(|pool| addresses(pool.cidr));
        let (mut own, mut unclaimed, mut foreign) = (false, false, false);
        for address in addresses.filter(|it| !self.is_reserved(*it)) {
            match self.block_of(address) {
                None => unclaimed = true,
                Some(block) if !self.is_free(block, address, marks) => {}
                Some(block) if self.is_own(block) => own = true,
                Some(_) => foreign = true,
            }
        }
        let counts =
            |it: &&Value| self.is_own(it) && pools.iter().any(|pool| pool.cidr.contains(&cidr(it)));
        let most = Some(self.settings.max_blocks)
            .filter(|it| *it > 0)
            .unwrap_or(20);
        let is_below_limit = self.blocks.iter().filter(counts).count() < most;
        own || is_below_limit && (unclaimed || foreign && !self.settings.is_strict)
    }

    /// Whether the pod may have `address` at all.
    pub fn allows(&self, address: IpAddr) -> bool {
        let suits = match self.wish {
            Wish::Exactly(asked) => address == *asked,
            _ => !self.is_reserved(address),
        };
        suits
            && !self.held.contains(&address)
            && self.pools().iter().any(|it| it.cidr.contains(&address))
    }

    /// Whether `address` is in another node's block that is empty, and so may change hands.
    pub fn is_abandoned(&self, address: IpAddr) -> bool {
        let is_empty = |it: &Value| {
            it["spec"]["allocations"]
                .as_array()
                .unwrap()
                .iter()
                .all(Value::is_null)
        };
        self.block_of(address).is_some_and(is_empty)
    }

    fn pools(&self) -> Vec<&Pool> {
        let pools = self.settings.pools.iter().enumerate();
        let suits = |(index, pool): &(usize, &Pool)| match self.wish {
            Wish::Exactly(address) => pool.cidr.contains(address),
            Wish::From { pool } => pool == index,
            Wish::Any { namespace } => {
                !pool.is_manual
                    && pool.node.is_none_or(|it| it == self.node)
                    && pool.namespace.is_none_or(|it| it == *namespace)
            }
        };
        pools
            .filter(suits)
            .map(|(_, pool)| pool)
            .filter(|it| !it.is_disabled)
            .collect()
    }

    fn is_reserved(&self, address: IpAddr) -> bool {
        self.settings
            .reserved
            .iter()
            .any(|it| it.contains(&address))
    }

    fn block_of(&self, address: IpAddr) -> Option<&Value> {
        self.blocks.iter().find(|it| cidr(it).contains(&address))
    }

    fn is_own(&self, block: &Value) -> bool {
        block["spec"]["affinity"] == format!("host:{}", self.node)
    }

    fn is_free(&self, block: &Value, address: IpAddr, marks: Marks) -> bool {
        let offset = addresses(cidr(block)).position(|it| it == address).unwrap();
        let Some(slot) = block["spec"]["allocations"][offset].as_u64() else {
            return true;
        };
        let fields = &block["spec"]["attributes"][slot as usize]["secondary"];
        let is_usable =
            marks == Marks::Anyones || marks == Marks::Own && fields["node"] == self.node;
        fields["owner"] == "block-ipam" && is_usable && !self.held.contains(&address)
    }
}

pub fn addresses(cidr: IpNet) -> impl Iterator<Item = IpAddr> {
    cidr.subnets(cidr.max_prefix_len())
        .unwrap()
        .map(|it| it.addr())
}

fn cidr(block: &Value) -> IpNet {
    block["spec"]["cidr"].as_str().unwrap().parse().unwrap()
}
