//! The block, the caller and the lease that inputs are tried against.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::allocate::{
    Attachment, BlockId, Boot, Holder, Interface, Lease, Moment, NetnsId, NetnsRef, Pod, Record,
};
use crate::config::{Field, Json, Locator};
use crate::store::Store;

/// The boot is the one that the seed inputs name.
pub const NOW: Moment = Moment {
    boot: Boot(7),
    micros: 9,
};

pub fn block() -> BlockId {
    BlockId {
        cidr: "10.0.0.0/30".parse().unwrap(),
        node: "node".into(),
    }
}

pub fn attachment() -> Attachment {
    Attachment {
        container: "abc".into(),
        ifname: "eth0".into(),
    }
}

pub fn lease(pod: Pod) -> Record {
    let id = NetnsId {
        host: 3,
        number: 4,
        interface: Some(Interface { index: 5, peer: 6 }),
    };
    Record::Leased(Lease {
        prefix: Some(24),
        gateway: "10.0.0.1".parse().ok(),
        netns: NetnsRef {
            id: Some(id),
            path: Some("/run/netns/a b".into()),
            inode: Some(1),
            mount_namespace: Some(2),
        },
        pod,
        ..Lease::bare(Holder::Attachment(attachment()), NOW, false)
    })
}

/// A network in `folder` whose only file is that of [`block`], with these bytes.
pub fn store_with(folder: &Path, block_file: &[u8]) -> Store {
    let config = json!({ "name": "n", "ipam": { "dataDir": folder } }).to_string();
    let json = Json::parse(config.as_bytes()).unwrap();
    let store = Store::at(&Locator::read(&Field::root(&json).unwrap()).unwrap());
    let path = store.path(&block());
    // The old file is removed, because ext4 flushes one that is truncated.
    if path.exists() {
        fs::remove_file(&path).unwrap();
    } else {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
    }
    fs::write(path, block_file).unwrap();
    store
}
