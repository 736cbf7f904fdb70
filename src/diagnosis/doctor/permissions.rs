//! What the controller's ServiceAccount must be allowed.

use std::collections::BTreeMap;

use super::{Finding, Probes, Severity, installation::install};
use crate::{diagnosis::View, model::namespaced};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Permission {
    /// Whether it is needed only in Tollgate's own namespace.
    pub is_local: bool,
    pub group: &'static str,
    /// Perhaps with `/subresource`.
    pub resource: &'static str,
    /// Empty for any.
    pub name: &'static str,
    pub verb: &'static str,
}

const KUEUE: &str = "kueue.x-k8s.io";
const LEASES: &str = "coordination.k8s.io";

/// The group, resources, name and verbs of each rule in config/base/rbac.yaml.
type RbacRule = (&'static str, &'static str, &'static str, &'static str);

const EVERYWHERE: [RbacRule; 14] = [
    ("", "pods", "", "get list watch patch delete create"),
    ("", "pods/eviction events", "", "create"),
    ("", "pods/status", "", "patch"),
    ("", "namespaces nodes", "", "list watch"),
    (KUEUE, "workloads", "", "get list watch create patch delete"),
    (KUEUE, "workloads/status", "", "patch"),
    (KUEUE, "clusterqueues localqueues resourceflavors workloadpriorityclasses", "", "list watch"),
    (KUEUE, "admissionchecks", "", "list watch"),
    ("", "persistentvolumeclaims persistentvolumes", "", "list watch"),
    ("storage.k8s.io", "storageclasses", "", "list watch"),
    ("", "configmaps", "kueue-manager-config", "list watch"),
    ("apiextensions.k8s.io", "customresourcedefinitions", "workloads.kueue.x-k8s.io", "list watch"),
    (
        "resource.k8s.io",
        "deviceclasses resourceclaims resourceclaimtemplates resourceslices",
        "",
        "list watch",
    ),
    ("nfd.k8s-sigs.io", "nodefeatures", "", "list watch"),
];
const IN_SYSTEM_NAMESPACE: [RbacRule; 4] = [
    ("", "configmaps", "", "list watch"),
    ("", "podtemplates", "", "get list watch create delete"),
    (LEASES, "leases", "", "create"),
    (LEASES, "leases", "tollgate", "get patch"),
];
const IF_EMBEDDED: [RbacRule; 2] = [
    (KUEUE, "clusterqueues/status localqueues/status", "", "patch"),
    ("apiextensions.k8s.io", "customresourcedefinitions", "workloads.kueue.x-k8s.io", "get"),
];

pub fn needed_permissions(is_embedded: bool) -> Vec<Permission> {
    let everywhere = EVERYWHERE.iter().chain(IF_EMBEDDED.iter().filter(|_| is_embedded));
    let rules =
        everywhere.map(|it| (false, it)).chain(IN_SYSTEM_NAMESPACE.iter().map(|it| (true, it)));
    let mut all = Vec::new();
    for (is_local, &(group, resources, name, verbs)) in rules {
        for resource in resources.split(' ') {
            let permission = |verb| Permission { is_local, group, resource, name, verb };
            all.extend(verbs.split(' ').map(permission));
        }
    }
    all
}

pub fn missing(view: &View, probes: &Probes) -> Vec<Finding> {
    let mut verbs = BTreeMap::<_, Vec<_>>::new();
    probes.denied.iter().for_each(|it| verbs.entry(it.resource).or_default().push(it.verb));
    if verbs.is_empty() {
        return vec![];
    }
    let denied: Vec<_> =
        verbs.iter().map(|(resource, verbs)| format!("{} {resource}", verbs.join("/"))).collect();
    let account = namespaced(&probes.system.tollgate, &probes.service_account);
    let summary = format!("ServiceAccount {account} may not {}", denied.join(", "));
    let fix = install(view, probes, "Install Tollgate's roles again, with your overlay, Helm or");
    vec![Severity::Fault.of(summary, [fix])]
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::{Value, json};

    use super::*;

    fn shipped(file: &str) -> Vec<Value> {
        let text = std::fs::read_to_string(format!("{}/config/{file}", env!("CARGO_MANIFEST_DIR")));
        serde_saphyr::from_str_multiple(&text.unwrap()).unwrap()
    }

    #[test]
    fn the_permissions_are_those_of_the_shipped_roles() {
        let each = |value: &Value| value.as_array().cloned().unwrap_or(vec![json!("")]);
        let roles = shipped("base/rbac.yaml").into_iter().filter(|it| it["rules"].is_array());
        let mut rules = Vec::new();
        for role in roles {
            rules.extend(each(&role["rules"]).into_iter().map(|it| (role["kind"] == "Role", it)));
        }
        let patches = each(&shipped("embedded/rbac-patch.yaml")[0]);
        rules.extend(patches.iter().map(|it| (false, it["value"].clone())));
        let mut granted = BTreeSet::new();
        for (is_local, rule) in rules {
            let (group, name) = (&rule["apiGroups"][0], &each(&rule["resourceNames"])[0]);
            for resource in each(&rule["resources"]) {
                for verb in each(&rule["verbs"]) {
                    granted.insert(json!([is_local, group, resource, name, verb]).to_string());
                }
            }
        }
        let spelt = |it: Permission| {
            json!([it.is_local, it.group, it.resource, it.name, it.verb]).to_string()
        };
        assert_eq!(BTreeSet::from_iter(needed_permissions(true).into_iter().map(spelt)), granted);
    }
}
