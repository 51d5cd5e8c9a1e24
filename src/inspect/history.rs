//! Who has held one address on this node.

use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::report::LeaseView;
use crate::address::Address;
use crate::store::{LeaseEvent, Store, StoreError};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct History {
    /// The time of the oldest record of any address. What ended before then is forgotten.
    pub recorded_since: Option<String>,
    /// The oldest first.
    pub holders: Vec<Holder>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Holder {
    pub from: Option<String>,
    pub until: Option<String>,
    /// `None` while it holds the address.
    pub ended_by: Option<String>,
    pub pod_namespace: Option<String>,
    pub pod_name: Option<String>,
    pub container_id: Option<String>,
    pub ifname: Option<String>,
}

impl History {
    /// `current` is the address's lease, which may be older than any record.
    pub fn of(
        store: &Store,
        address: Address,
        current: Option<&LeaseView>,
    ) -> Result<History, StoreError> {
        let (mut events, mut oldest) = (Vec::new(), None);
        store.read_history(|event| {
            oldest.get_or_insert(event.time);
            events.extend(Some(event).filter(|it| it.address == Some(address)));
        })?;
        // Calls write after they have let go of the lock, so not quite in order.
        events.sort_by_key(|event| event.time);
        let mut holders = pair_up(events);
        let is_current = |last: &mut Holder| {
            last.until.is_none() && current.is_some_and(|it| it.container_id == last.container_id)
        };
        match (holders.pop_if(is_current), current) {
            (Some(last), _) => holders.push(Holder {
                ended_by: None,
                ..last
            }),
            (None, Some(lease)) => holders.push(Holder::from(lease)),
            (None, None) => {}
        }
        Ok(History {
            recorded_since: oldest.and_then(timestamp),
            holders,
        })
    }
}

fn pair_up(events: Vec<LeaseEvent>) -> Vec<Holder> {
    let mut holders = Vec::<Holder>::new();
    for event in events {
        let known = |text: String| Some(text).filter(|text| !text.is_empty());
        let mut holder = Holder {
            from: timestamp(event.time),
            until: None,
            ended_by: Some("unrecorded".into()),
            pod_namespace: known(event.namespace),
            pod_name: known(event.pod),
            container_id: known(event.container),
            ifname: known(event.ifname),
        };
        if event.ended.is_some() {
            let begun =
                holders.pop_if(|it| it.until.is_none() && it.container_id == holder.container_id);
            holder.from = begun.map_or(event.since.and_then(timestamp), |it| it.from);
            (holder.until, holder.ended_by) = (timestamp(event.time), event.ended);
        }
        holders.push(holder);
    }
    holders
}

impl From<&LeaseView> for Holder {
    fn from(lease: &LeaseView) -> Holder {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let since = lease
            .age_seconds
            .map(|age| now.saturating_sub(Duration::from_secs(age)));
        Holder {
            from: since.and_then(|since| timestamp(since.as_micros() as u64)),
            until: None,
            ended_by: None,
            pod_namespace: lease.pod_namespace.clone(),
            pod_name: lease.pod_name.clone(),
            container_id: lease.container_id.clone(),
            ifname: lease.ifname.clone(),
        }
    }
}

/// `None` past the year 9999, which RFC 3339 cannot write.
fn timestamp(micros: u64) -> Option<String> {
    let time = Some(Duration::from_micros(micros)).filter(|it| it.as_secs() < 253_402_300_800)?;
    Some(humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + time).to_string())
}
