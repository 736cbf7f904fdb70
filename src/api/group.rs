//! What marks a Workload as a pod group's, and records its members.

use kube::{ResourceExt, api::DynamicObject};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{names, pod_writes::reference};
use crate::model::{GroupId, GroupMembers, MemberSlot, PodId, PodSet, is_object_name};

const DONE: &str = "done";
const OPEN: &str = "open";

/// Each slot is `name/uid`, `done`, `open` or empty.
#[derive(Serialize, Deserialize)]
struct MembersRecord {
    total: usize,
    revision: u64,
    #[serde(rename = "seats")]
    slots: Vec<Vec<String>>,
}

/// Never the group's own name, which its members could choose to be that of another Workload.
pub fn workload_name(group: &GroupId) -> String {
    format!("group-{}-{}", names::slug(&group.name, 46), names::hash(&group.name))
}

/// The names that a group's Workload can have. As in Kueue, a prebuilt one has the group's own.
pub fn workload_names(group: &GroupId) -> [String; 2] {
    [workload_name(group), group.name.clone()]
}

/// No owner controls the Workload, so it is collected only when the last of them is gone.
pub(super) fn metadata(members: &GroupMembers, owners: &[PodId]) -> Value {
    let encode = |slot: &MemberSlot| match slot {
        MemberSlot::Open => OPEN.into(),
        MemberSlot::Vacant => String::new(),
        MemberSlot::Taken(pod) => format!("{}/{}", pod.name, pod.uid),
        MemberSlot::Done => DONE.into(),
    };
    let slots = members.slots.iter().map(|it| it.iter().map(encode).collect()).collect();
    let record = MembersRecord { total: members.total, revision: members.revision, slots };
    let name = &members.group.name;
    let mut metadata = json!({
        "labels": {names::GROUP_LABEL: name},
        "annotations": {names::MEMBERS_ANNOTATION: json!(record).to_string()},
        "ownerReferences": owners.iter().map(reference).collect::<Value>(),
    });
    if name.len() > names::MOST_LABEL_VALUE_BYTES {
        let label = names::shortened(name, names::MOST_LABEL_VALUE_BYTES);
        metadata["labels"][names::GROUP_LABEL] = json!(label);
        metadata["annotations"][names::GROUP_LABEL] = json!(name);
    }
    metadata
}

/// `None` unless the Workload has the group's name, and quota for every slot.
pub(super) fn decode(object: &DynamicObject, pod_sets: &[PodSet]) -> Option<GroupMembers> {
    let label = object.labels().get(names::GROUP_LABEL)?;
    let name = object.annotations().get(names::GROUP_LABEL).unwrap_or(label).clone();
    let group = GroupId { namespace: object.namespace()?, name };
    let record: MembersRecord =
        serde_json::from_str(object.annotations().get(names::MEMBERS_ANNOTATION)?).ok()?;
    let slot = |text: &String| match text.split_once('/') {
        Some((name, uid)) if is_object_name(name) => {
            let namespace = group.namespace.clone();
            MemberSlot::Taken(PodId { namespace, name: name.into(), uid: uid.into() })
        }
        _ if text == DONE => MemberSlot::Done,
        _ if text == OPEN => MemberSlot::Open,
        _ => MemberSlot::Vacant,
    };
    let slots: Vec<Vec<_>> = record.slots.iter().map(|it| it.iter().map(slot).collect()).collect();
    let counts = pod_sets.iter().map(|it| usize::try_from(it.count).unwrap_or_default());
    let is_adopted = object.annotations().contains_key(names::ADOPTED_ANNOTATION);
    let has_name = object.name_any() == workload_name(&group)
        || (is_adopted && object.name_any() == group.name);
    (has_name && counts.eq(slots.iter().map(Vec::len))).then_some(GroupMembers {
        group,
        total: record.total,
        revision: record.revision,
        slots,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{api::object, model::fixtures::*};

    #[test]
    fn slots_read_back_only_from_the_groups_own_workload_with_quota_for_each() {
        ["Train_1.".into(), "long".repeat(40)].into_iter().for_each(reads_back);
    }

    fn reads_back(name: String) {
        use MemberSlot::*;
        let group = GroupId { namespace: "ns".into(), name };
        let slots = vec![vec![Taken(pod("").id), Vacant, Done, Open]];
        let members = GroupMembers { group, total: 4, revision: 7, slots };
        let own = workload_name(&members.group);
        assert!(is_object_name(&own), "{own}");
        for (name, count, expected) in
            [(&*own, 4, true), (&own, 1, false), (&members.group.name, 4, false)]
        {
            let mut metadata = metadata(&members, &[]);
            (metadata["namespace"], metadata["name"]) = (json!("ns"), json!(name));
            assert!(metadata["labels"][names::GROUP_LABEL].as_str().unwrap().len() <= 63);
            let sets = [PodSet { count, ..PodSet::default() }];
            let read = decode(&object(json!({"metadata": metadata})), &sets);
            assert_eq!(read.as_ref(), expected.then_some(&members));
        }
    }
}
