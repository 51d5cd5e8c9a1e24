//! Calico's resources in the API. They are edited as the JSON that was read, so that the fields of
//! a newer Calico survive.

use std::fmt::Display;

use ipnet::IpNet;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Result;
use crate::kube::{Api, ApiError};

const GROUP: &str = "crd.projectcalico.org/v1";

#[derive(Clone, Copy)]
pub struct Kind {
    name: &'static str,
    plural: &'static str,
}

pub const BLOCK: Kind = Kind {
    name: "IPAMBlock",
    plural: "ipamblocks",
};
pub const AFFINITY: Kind = Kind {
    name: "BlockAffinity",
    plural: "blockaffinities",
};
pub const HANDLE: Kind = Kind {
    name: "IPAMHandle",
    plural: "ipamhandles",
};
pub const CONFIG: Kind = Kind {
    name: "IPAMConfig",
    plural: "ipamconfigs",
};
pub const POOL: Kind = Kind {
    name: "IPPool",
    plural: "ippools",
};
pub const RESERVATION: Kind = Kind {
    name: "IPReservation",
    plural: "ipreservations",
};

impl Kind {
    fn path(self) -> String {
        format!("/apis/{GROUP}/{}", self.plural)
    }

    /// An object that is not stored yet.
    pub fn draft(self, name: &str, spec: Value) -> Value {
        json!({ "apiVersion": GROUP, "kind": self.name, "metadata": { "name": name }, "spec": spec })
    }

    pub fn list<T: DeserializeOwned>(self, api: &Api, query: &[(&str, &str)]) -> Result<Vec<T>> {
        match api.list(&self.path(), query) {
            Ok(list) => Ok(list.items),
            Err(error) if error.is(404) => Err(ApiError::Setup {
                problem: format!("the cluster does not serve {} in {GROUP}", self.plural),
                remedy: "install Calico with its Kubernetes datastore; resources kept only in \
                         projectcalico.org/v3 are not supported",
                missing: true,
            }),
            Err(error) => Err(error),
        }
    }

    /// Calico deletes in two steps, and whoever finds an object between them takes the second.
    pub fn get(self, api: &Api, name: &str) -> Result<Option<Value>> {
        match self.peek(api, name)? {
            Some(object) if is_deleted(&object) => self.erase(api, &object).map(|()| None),
            object => Ok(object),
        }
    }

    /// Only reads, so the object may be half deleted.
    pub fn peek(self, api: &Api, name: &str) -> Result<Option<Value>> {
        api.get(&self.path(), name)
    }

    /// Creates a draft, or replaces what was read. Fails with 409 if another writer came first.
    pub fn save(self, api: &Api, object: &Value) -> Result<Value> {
        if is_draft(object) {
            return api.create(&self.path(), object);
        }
        let name = text(&object["metadata"]["name"]);
        match api.replace(&self.path(), name, object) {
            Err(error) if error.is(404) => Err(self.changed(name)),
            result => result,
        }
    }

    /// Fails with 409 if the object has changed since it was read.
    pub fn delete(self, api: &Api, mut object: Value) -> Result<()> {
        let yes = if self.name == AFFINITY.name {
            json!("true")
        } else {
            json!(true)
        };
        set(&mut object, &["spec", "deleted"], yes);
        self.erase(api, &self.save(api, &object)?)
    }

    fn erase(self, api: &Api, object: &Value) -> Result<()> {
        let field = |key| text(&object["metadata"][key]);
        api.delete(
            &self.path(),
            field("name"),
            field("uid"),
            field("resourceVersion"),
        )
    }

    /// What the API server says of a write that came too late.
    pub fn changed(self, name: impl Display) -> ApiError {
        ApiError::Refused {
            request: format!("a change to {} {name}", self.name),
            code: 409,
            message: "it has changed since it was read".into(),
        }
    }
}

/// Repeats `work`, which reads before it writes, until no other writer comes between the two.
pub fn retrying<T>(api: &Api, mut work: impl FnMut() -> Result<T>) -> Result<T> {
    let mut attempt = 0;
    loop {
        match work() {
            Err(error) if error.is(409) => api.back_off(attempt)?,
            result => return result,
        }
        attempt += 1;
    }
}

pub fn is_draft(object: &Value) -> bool {
    object["metadata"]["resourceVersion"].is_null()
}

/// An affinity's flag is a string, the others' a boolean.
pub fn is_deleted(object: &Value) -> bool {
    let deleted = &object["spec"]["deleted"];
    *deleted == true || *deleted == "true"
}

/// Empty unless it is a string.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn cidr_of(object: &Value) -> Option<IpNet> {
    text(&object["spec"]["cidr"])
        .parse()
        .ok()
        .as_ref()
        .map(IpNet::trunc)
}

/// Sets a nested field. Unlike indexing, it does not panic on an object of another shape.
pub fn set(mut object: &mut Value, path: &[&str], value: Value) {
    for key in path {
        if !object.is_object() {
            *object = json!({});
        }
        object = &mut object[key];
    }
    *object = value;
}

/// A CIDR as Calico spells it in names.
pub fn name_of(cidr: IpNet) -> String {
    cidr.to_string().replace(['.', ':', '/'], "-")
}
