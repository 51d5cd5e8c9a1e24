//! `CNI_ARGS`, through to a record that is written and read back.

use super::{Outcome, refused, sample};
use crate::allocate::{Lease, Record};
use crate::cni::parse_args;
use crate::store::fuzz::{decode_record, encode_record};

/// The pod's fields may be cut short in the record, but they never change the rest of the lease.
pub fn check(input: &[u8]) -> Outcome {
    let given = match parse_args(&String::from_utf8_lossy(input)) {
        Ok((pod, _)) => pod,
        Err(error) => return refused(error),
    };
    let address = sample::block().span().first;
    let line = encode_record(address, &sample::lease(given.clone()));
    let stored = decode_record(address, &line);
    let Some(Record::Leased(Lease { pod, .. })) = stored.clone() else {
        panic!("the lease reads as {stored:?}");
    };
    assert!(given.namespace.starts_with(&pod.namespace));
    assert!(given.name.starts_with(&pod.name));
    assert!(given.uid.starts_with(&pod.uid));
    assert_eq!(stored, Some(sample::lease(pod)));
    Outcome::Accepted
}
