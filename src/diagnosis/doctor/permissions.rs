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

const EVERYWHERE: [RbacRule; 17] = [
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
    ("", "configmaps", "tollgate-estimates", "list watch create patch delete"),
    (KUEUE, "cohorts topologies", "", "list"),
    ("batch", "jobs", "", "list watch"),
];
const IN_SYSTEM_NAMESPACE: [RbacRule; 6] = [
    ("", "configmaps", "", "list watch"),
    ("", "configmaps", "tollgate-node-features", "create patch"),
    ("", "podtemplates", "", "get list watch create delete"),
    (LEASES, "leases", "", "create"),
    (LEASES, "leases", "tollgate", "get patch"),
    (LEASES, "leases", "tollgate-usage", "get patch"),
];
const IF_EMBEDDED: [RbacRule; 2] = [
    (KUEUE, "clusterqueues/status localqueues/status", "", "patch"),
    ("apiextensions.k8s.io", "customresourcedefinitions", "workloads.kueue.x-k8s.io", "get"),
];

/// A role from before the admission check is no fault in a cluster that has none.
const IF_CHECKING: [RbacRule; 2] =
    [(KUEUE, "admissionchecks/status", "", "patch"), ("", "serviceaccounts", "", "get")];
/// What config/admission-check keeps of the rules above.
const WITHOUT_PODS: &str = "events nodes serviceaccounts workloads/status clusterqueues \
    localqueues resourceflavors admissionchecks admissionchecks/status nodefeatures";

#[derive(Clone, Copy)]
pub struct Installation {
    pub is_embedded: bool,
    pub has_image_check: bool,
    pub is_admission_check_only: bool,
}

pub fn needed_permissions(installation: Installation) -> Vec<Permission> {
    let Installation { is_embedded, has_image_check, is_admission_check_only } = installation;
    let everywhere = EVERYWHERE
        .iter()
        .chain(IF_EMBEDDED.iter().filter(|_| is_embedded))
        .chain(IF_CHECKING.iter().filter(|_| has_image_check || is_admission_check_only));
    let rules =
        everywhere.map(|it| (false, it)).chain(IN_SYSTEM_NAMESPACE.iter().map(|it| (true, it)));
    let mut all = Vec::new();
    for (is_local, &(group, resources, name, verbs)) in rules {
        for resource in resources.split(' ') {
            let permission = |verb| Permission { is_local, group, resource, name, verb };
            all.extend(verbs.split(' ').map(permission));
        }
    }
    all.retain(|it| !is_admission_check_only || it.is_needed_without_pods());
    all
}

impl Permission {
    fn is_needed_without_pods(&self) -> bool {
        match self.resource {
            "workloads" => !["create", "delete"].contains(&self.verb),
            "podtemplates" => false,
            "leases" => self.name != "tollgate-usage",
            resource => {
                self.is_local
                    || self.group == "resource.k8s.io"
                    || WITHOUT_PODS.split(' ').any(|it| it == resource)
            }
        }
    }
}

pub fn missing(view: &View, probes: &Probes) -> Vec<Finding> {
    let mut verbs = BTreeMap::<_, Vec<_>>::new();
    for Permission { resource, name, verb, .. } in &probes.denied {
        verbs.entry(format!("{resource} {name}").trim_end().to_owned()).or_default().push(*verb);
    }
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

    /// The rules of the roles in `file`, and those that `patches` add.
    fn granted(file: &str, patches: &Value) -> BTreeSet<String> {
        let each = |value: &Value| value.as_array().cloned().unwrap_or(vec![json!("")]);
        let roles = shipped(file).into_iter().filter(|it| it["rules"].is_array());
        let mut rules = Vec::new();
        for role in roles {
            rules.extend(each(&role["rules"]).into_iter().map(|it| (role["kind"] == "Role", it)));
        }
        rules.extend(each(patches).iter().map(|it| (false, it["value"].clone())));
        let mut granted = BTreeSet::new();
        for (is_local, rule) in rules {
            let (group, name) = (&rule["apiGroups"][0], &each(&rule["resourceNames"])[0]);
            for resource in each(&rule["resources"]) {
                for verb in each(&rule["verbs"]) {
                    granted.insert(json!([is_local, group, resource, name, verb]).to_string());
                }
            }
        }
        granted
    }

    #[test]
    fn the_permissions_are_those_of_the_shipped_roles() {
        let spelt = |it: Permission| {
            json!([it.is_local, it.group, it.resource, it.name, it.verb]).to_string()
        };
        let needed = |it| BTreeSet::from_iter(needed_permissions(it).into_iter().map(spelt));
        let whole = Installation {
            is_embedded: true,
            has_image_check: true,
            is_admission_check_only: false,
        };
        assert_eq!(
            needed(whole),
            granted("base/rbac.yaml", &shipped("embedded/rbac-patch.yaml")[0])
        );

        let only = Installation { is_embedded: false, is_admission_check_only: true, ..whole };
        assert_eq!(needed(only), granted("admission-check/rbac.yaml", &json!([])));
        assert!(needed_permissions(only).iter().all(|it| !it.resource.starts_with("pod")));
    }
}
