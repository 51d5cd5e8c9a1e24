//! What the API says of the workloads that have sticky addresses.

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::allocate::{Pod, Workload, WorkloadKind};
use crate::kube::{Api, ApiError, PodObject, Result};

#[derive(Deserialize)]
struct StatefulSet {
    spec: StatefulSetSpec,
}

#[derive(Deserialize)]
struct StatefulSetSpec {
    replicas: u64,
    #[serde(default)]
    ordinals: Ordinals,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Ordinals {
    start: u64,
}

/// The workload that controls `pod`, if it is of a kind that keeps its addresses.
pub fn workload_of(api: &Api, pod: &Pod, ifname: &str) -> Result<Option<Workload>> {
    let found = PodObject::get(api, &pod.namespace, &pod.name)?;
    let is_the_one = |found: &PodObject| pod.uid.is_empty() || found.metadata.uid == pod.uid;
    let Some(found) = found.filter(is_the_one) else {
        let Pod {
            namespace, name, ..
        } = pod;
        return Err(ApiError::NotReady(format!(
            "pod {namespace}/{name} is gone or replaced, so it is not known whose address it needs"
        )));
    };
    let (kind, name) = match found.controller() {
        Some(("apps", "StatefulSet", _)) => (WorkloadKind::StatefulSet, &*pod.name),
        Some(("kubevirt.io", "VirtualMachineInstance", name)) => {
            (WorkloadKind::VirtualMachine, name)
        }
        _ => return Ok(None),
    };
    Ok(Some(Workload {
        kind,
        namespace: pod.namespace.clone(),
        name: name.to_owned(),
        ifname: ifname.to_owned(),
    }))
}

/// Whether it is provably deleted or scaled away. A VM that is only stopped is not.
pub(super) fn is_gone(api: &Api, workload: &Workload) -> Result<bool> {
    let namespace = &workload.namespace;
    if workload.kind == WorkloadKind::VirtualMachine {
        for kind in ["virtualmachines", "virtualmachineinstances"] {
            let collection = format!("/apis/kubevirt.io/v1/namespaces/{namespace}/{kind}");
            if api
                .get::<IgnoredAny>(&collection, &workload.name)?
                .is_some()
            {
                return Ok(false);
            }
        }
        return Ok(true);
    }
    let Some((name, ordinal)) = workload.member() else {
        return Ok(true);
    };
    let collection = format!("/apis/apps/v1/namespaces/{namespace}/statefulsets");
    Ok(api.get(&collection, name)?.is_none_or(|set: StatefulSet| {
        let place = ordinal.checked_sub(set.spec.ordinals.start);
        place.is_none_or(|place| place >= set.spec.replicas)
    }))
}
