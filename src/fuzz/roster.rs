//! The roster's file.

use super::Outcome;
use crate::store::fuzz::{decode_roster, encode_roster};

/// A roster that is written reads back the same, and reads as damaged if it is cut short.
pub fn check(input: &[u8]) -> Outcome {
    let Some(roster) = decode_roster(input) else {
        return Outcome::Refused;
    };
    let written = encode_roster(&roster);
    assert_eq!(decode_roster(written.as_bytes()), Some(roster), "{written}");

    let line_ends = written.match_indices('\n').map(|(at, _)| at + 1);
    for length in line_ends.filter(|length| *length < written.len()) {
        assert_eq!(decode_roster(&written.as_bytes()[..length]), None);
    }
    Outcome::Accepted
}
