//! What marks a Workload as a pod group's, and records its members.

use jiff::Timestamp;
use kube::{ResourceExt, api::DynamicObject};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{names, pod_writes::reference};
use crate::model::{
    Condition, GroupId, GroupMembers, MemberSlot, PodId, PodSet, condition, is_object_name,
};

const DONE: &str = "done";
const OPEN: &str = "open";
const SUCCESSES: &str = "These slots are done: ";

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

/// The condition that adds to the list of members, with a message such as `…: 0-17,19`.
pub fn successes(members: &GroupMembers, now: Timestamp) -> Condition {
    let done = Vec::from_iter(members.done());
    let ranges = done.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    let message = format!("{SUCCESSES}{}", Vec::from_iter(ranges).join(","));
    Condition::new(condition::MEMBERS_SUCCEEDED, true, "Succeeded", &message, now)
}

fn add_successes(object: &DynamicObject, slots: &mut [Vec<MemberSlot>]) {
    let mut conditions = object.data["status"]["conditions"].as_array().into_iter().flatten();
    let found = conditions.find(|it| it["type"] == condition::MEMBERS_SUCCEEDED);
    let Some(list) = found.and_then(|it| it["message"].as_str()?.strip_prefix(SUCCESSES)) else {
        return;
    };
    let mut slots = Vec::from_iter(slots.iter_mut().flatten());
    for range in list.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        if let (Ok(first), Ok(last)) = (first.parse::<usize>(), last.parse()) {
            slots
                .get_mut(first..=last)
                .into_iter()
                .flatten()
                .for_each(|it| **it = MemberSlot::Done);
        }
    }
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
    let mut slots: Vec<Vec<_>> =
        record.slots.iter().map(|it| it.iter().map(slot).collect()).collect();
    add_successes(object, &mut slots);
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

    #[test]
    fn successes_in_the_condition_add_to_the_list() {
        let group = GroupId { namespace: "ns".into(), name: "g".into() };
        let listed = GroupMembers {
            group,
            total: 6,
            revision: 1,
            slots: vec![vec![MemberSlot::Taken(pod("").id); 3]; 2],
        };
        let mut later = listed.clone();
        for (set, index) in [(0, 0), (0, 2), (1, 0), (1, 1)] {
            later.slots[set][index] = MemberSlot::Done;
        }
        let (mut metadata, condition) = (metadata(&listed, &[]), successes(&later, at(0)));
        assert!(condition.message.ends_with(": 0,2-4"));
        (metadata["namespace"], metadata["name"]) =
            (json!("ns"), json!(workload_name(&listed.group)));
        let stored = object(json!({"metadata": metadata, "status": {"conditions": [condition]}}));
        assert_eq!(
            decode(&stored, &vec![PodSet { count: 3, ..PodSet::default() }; 2]),
            Some(later)
        );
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
