use serde::{Deserialize, Serialize};

use super::span::{Address, Span};

/// A set of addresses as sorted spans that neither overlap nor touch. Every operation costs by the
/// number of spans, never by the number of addresses.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<Span>")]
pub struct AddressSet(Vec<Span>);

impl AddressSet {
    pub fn of(span: impl Into<Span>) -> AddressSet {
        AddressSet::from_iter([span])
    }

    pub fn all() -> AddressSet {
        AddressSet::of(Span {
            first: Address::LOWEST,
            last: Address::HIGHEST,
        })
    }

    pub fn spans(&self) -> impl Iterator<Item = Span> + Clone {
        self.0.iter().copied()
    }

    /// Every address, so only for sets known to be small.
    pub fn addresses(&self) -> impl Iterator<Item = Address> {
        self.spans().flat_map(Span::addresses)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn size(&self) -> u128 {
        self.spans().map(Span::size).fold(0, u128::saturating_add)
    }

    pub fn first(&self) -> Option<Address> {
        self.0.first().map(|span| span.first)
    }

    pub fn contains(&self, address: Address) -> bool {
        self.overlaps(address)
    }

    pub fn overlaps(&self, span: impl Into<Span>) -> bool {
        let span = span.into();
        self.reaching(span.first)
            .next()
            .is_some_and(|ours| ours.first <= span.last)
    }

    /// The member at `index`, counting from the lowest and wrapping around.
    pub fn nth_wrapping(&self, index: u128) -> Option<Address> {
        let mut index = index.checked_rem(self.size())?;
        for span in self.spans() {
            if index < span.size() {
                return Some(span.first.plus(index));
            }
            index -= span.size();
        }
        None
    }

    pub fn union(&self, other: &AddressSet) -> AddressSet {
        self.spans().chain(other.spans()).collect()
    }

    pub fn intersect(&self, other: &AddressSet) -> AddressSet {
        self.minus(&self.minus(other))
    }

    pub fn minus(&self, other: &AddressSet) -> AddressSet {
        let mut left = Vec::new();
        'spans: for mut span in self.spans() {
            for hole in other.reaching(span.first) {
                if hole.first > span.last {
                    break;
                }
                if hole.first > span.first {
                    left.push(Span {
                        first: span.first,
                        last: Address(hole.first.0 - 1),
                    });
                }
                if hole.last >= span.last {
                    continue 'spans;
                }
                span.first = hole.last.plus(1);
            }
            left.push(span);
        }
        AddressSet(left)
    }

    /// The spans that end at or after `address`.
    fn reaching(&self, address: Address) -> impl Iterator<Item = Span> {
        self.spans()
            .skip(self.0.partition_point(|span| span.last < address))
    }
}

impl From<Vec<Span>> for AddressSet {
    fn from(mut spans: Vec<Span>) -> AddressSet {
        spans.retain(|span| span.first <= span.last);
        spans.sort_unstable();
        spans.dedup_by(|next, kept| {
            let joins = next.first <= kept.last.plus(1);
            if joins {
                kept.last = kept.last.max(next.last);
            }
            joins
        });
        AddressSet(spans)
    }
}

impl<S: Into<Span>> FromIterator<S> for AddressSet {
    fn from_iter<I: IntoIterator<Item = S>>(spans: I) -> AddressSet {
        Vec::from_iter(spans.into_iter().map(Into::into)).into()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// A few spans among the 32 addresses from `base`. They may overlap, touch or run backwards.
    fn spans(base: u128) -> impl Strategy<Value = Vec<Span>> {
        let span = (0..32u128, 0..32u128).prop_map(move |(first, last)| Span {
            first: Address(base + first),
            last: Address(base + last),
        });
        vec(span, 0..5)
    }

    fn plain(spans: &[Span]) -> BTreeSet<Address> {
        spans.iter().flat_map(|span| span.addresses()).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 1000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            max_shrink_iters: 1000,
            ..ProptestConfig::default()
        })]

        #[test]
        fn arithmetic_agrees_with_plain_sets_at_both_ends_of_the_number_line(
            (a, b) in prop_oneof![
                (spans(0), spans(0)),
                (spans(u128::MAX - 31), spans(u128::MAX - 31)),
            ]
        ) {
            let (plain_a, plain_b) = (plain(&a), plain(&b));
            let (a, b) = (AddressSet::from(a), AddressSet::from(b));
            let set = |plain: BTreeSet<Address>| AddressSet::from_iter(plain);
            prop_assert_eq!(a.minus(&b), set(&plain_a - &plain_b));
            prop_assert_eq!(a.union(&b), set(&plain_a | &plain_b));
            prop_assert_eq!(a.intersect(&b), set(&plain_a & &plain_b));
            prop_assert_eq!(a.size(), plain_a.len() as u128);
            for (index, address) in plain_a.iter().enumerate() {
                prop_assert_eq!(a.nth_wrapping(a.size() + index as u128), Some(*address));
                prop_assert_eq!(b.contains(*address), plain_b.contains(address));
            }
        }
    }
}
