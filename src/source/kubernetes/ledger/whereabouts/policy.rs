//! The admission policy that keeps whereabouts from allocating in a range that has been adopted, in
//! case its installer puts it back on a node.
//!
//! It is an object of its own for each CIDR, so it also covers an `IPPool` that has been deleted or is
//! yet to be made. It must deny both of whereabouts' writes: if only the pool's fails, whereabouts
//! goes on to reserve the address, and gives it out.

use ipnet::IpNet;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use xxhash_rust::xxh64::xxh64;

use super::definition::Definition;
use super::notes::ADOPTED;
use super::records::{GROUP, POOLS, RESERVATIONS, collection, spelt};
use crate::kube::{Api, ApiError, Result};

const ADMISSION: &str = "/apis/admissionregistration.k8s.io/v1";

/// Returns once the API server denies whereabouts, so that what is read afterwards is all there is.
pub fn shut_out_whereabouts(api: &Api, definition: &Definition) -> Result<()> {
    for &cidr in &definition.cidrs {
        let identity = format!("{}{cidr} {}", definition.prefix, definition.is_sliced);
        let name = format!("block-ipam-adopted-{:016x}", xxh64(identity.as_bytes(), 0));
        let metadata = json!({ "name": name, "labels": { ADOPTED: "true" } });
        let binding = json!({ "policyName": name, "validationActions": ["Deny"] });
        for (plural, spec) in [
            ("validatingadmissionpolicies", policy(definition, cidr)),
            ("validatingadmissionpolicybindings", binding),
        ] {
            let object = json!({ "metadata": metadata, "spec": spec });
            match api.create::<IgnoredAny>(&format!("{ADMISSION}/{plural}"), &object) {
                Err(error) if !error.is(409) => return Err(error),
                _ => {}
            }
        }
    }
    (definition.cidrs.iter()).try_for_each(|cidr| await_denial(api, definition, *cidr))
}

fn policy(definition: &Definition, cidr: IpNet) -> Value {
    // A string in JSON is one in CEL.
    let (prefix, adopted) = (json!(definition.prefix), format!("cidr('{cidr}')"));
    let is_of_the_network = if definition.is_sliced {
        "true"
    } else {
        "variables.rest == object.spec.range.replace(':', '-').replace('/', '-')"
    };
    let is_adopted_pool = format!(
        "request.resource.resource == '{POOLS}' && isCIDR(object.spec.range) && {is_of_the_network} && \
         ({adopted}.containsIP(cidr(object.spec.range).ip()) || \
         cidr(object.spec.range).containsIP({adopted}.ip()))"
    );
    let adds_nothing = "object.spec.?allocations.orValue({}).all(offset, oldObject != null && \
        offset in oldObject.spec.?allocations.orValue({}) && \
        oldObject.spec.allocations[offset] == object.spec.allocations[offset])";
    let reserves = format!(
        "request.resource.resource == '{RESERVATIONS}' && oldObject == null && \
         isIP(variables.address) && {adopted}.containsIP(ip(variables.address))"
    );
    json!({
        "failurePolicy": "Fail",
        "matchConstraints": { "resourceRules": [{
            "apiGroups": [GROUP],
            "apiVersions": ["*"],
            "operations": ["CREATE", "UPDATE"],
            "resources": [POOLS, RESERVATIONS],
        }] },
        "matchConditions": [
            { "name": "network", "expression": format!("object.metadata.name.startsWith({prefix})") },
        ],
        "variables": [
            { "name": "rest", "expression": format!("object.metadata.name.substring(size({prefix}))") },
            { "name": "address", "expression": "variables.rest.replace('-', ':')" },
        ],
        "validations": [{
            "expression": format!("!({reserves}) && (!({is_adopted_pool}) || {adds_nothing})"),
            "message": format!(
                "block-ipam has taken over {cidr}, so whereabouts would give out its pods' addresses; \
                 on this node, run `block-ipam install --in-place-of whereabouts`"
            ),
            // On "Invalid", whereabouts tries a hundred times.
            "reason": "Forbidden",
        }],
    })
}

/// A new policy takes a second or so to come into force.
fn await_denial(api: &Api, definition: &Definition, cidr: IpNet) -> Result<()> {
    let probe = json!({
        "apiVersion": format!("{GROUP}/v1alpha1"),
        "kind": "IPPool",
        "metadata": { "name": format!("{}{}", definition.prefix, spelt(&cidr.to_string())) },
        "spec": { "range": cidr, "allocations": { "probe": { "id": "", "podref": "" } } },
    });
    let path = format!("{}?dryRun=All", collection("kube-system", POOLS));
    for attempt in 0.. {
        match api.create::<IgnoredAny>(&path, &probe) {
            // With no such resource, or no such name possible, whereabouts cannot allocate either.
            Err(error) if error.is(403) || error.is(404) || error.is(422) => break,
            Err(error) if !error.is(409) => return Err(error),
            _ => api.back_off(attempt).map_err(|_| {
                ApiError::NotReady(format!(
                    "the admission policy that keeps whereabouts out of {cidr} has not come into \
                     force; is the API server's ValidatingAdmissionPolicy plugin turned off?"
                ))
            })?,
        }
    }
    Ok(())
}
