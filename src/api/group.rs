//! What marks a Workload as a pod group's, and records its members.

use kube::{ResourceExt, api::DynamicObject};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::names;
use crate::model::{GroupId, PodId, PodSet, Seat, Seating, is_object_name};

const DONE: &str = "done";

/// A seat is `name/uid`, `done` or empty.
#[derive(Serialize, Deserialize)]
struct Record {
    total: usize,
    revision: u64,
    seats: Vec<Vec<String>>,
}

/// Never the group's own name, which its members could choose to be that of another Workload.
pub fn workload_name(group: &GroupId) -> String {
    format!("group-{}-{}", names::slug(&group.name, 46), names::hash(&group.name))
}

/// No owner controls the Workload, so it is collected only when the last of them is gone.
pub(super) fn metadata(seating: &Seating, owners: &[PodId]) -> Value {
    let encode = |seat: &Seat| match seat {
        Seat::Vacant => String::new(),
        Seat::Taken(pod) => format!("{}/{}", pod.name, pod.uid),
        Seat::Done => DONE.into(),
    };
    let seats = seating.seats.iter().map(|it| it.iter().map(encode).collect()).collect();
    let record = Record { total: seating.total, revision: seating.revision, seats };
    let owner =
        |pod: &PodId| json!({"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid});
    json!({
        "labels": {names::GROUP_LABEL: seating.group.name},
        "annotations": {names::SEATS_ANNOTATION: json!(record).to_string()},
        "ownerReferences": owners.iter().map(owner).collect::<Value>(),
    })
}

/// `None` unless the Workload has the group's name, and quota for every seat.
pub(super) fn decode(object: &DynamicObject, pod_sets: &[PodSet]) -> Option<Seating> {
    let name = object.labels().get(names::GROUP_LABEL)?.clone();
    let group = GroupId { namespace: object.namespace()?, name };
    let record: Record =
        serde_json::from_str(object.annotations().get(names::SEATS_ANNOTATION)?).ok()?;
    let seat = |text: &String| match text.split_once('/') {
        Some((name, uid)) if is_object_name(name) => Seat::Taken(PodId {
            namespace: group.namespace.clone(),
            name: name.into(),
            uid: uid.into(),
        }),
        _ if text == DONE => Seat::Done,
        _ => Seat::Vacant,
    };
    let seats: Vec<Vec<_>> = record.seats.iter().map(|it| it.iter().map(seat).collect()).collect();
    let counts = pod_sets.iter().map(|it| usize::try_from(it.count).unwrap_or_default());
    (object.name_any() == workload_name(&group) && counts.eq(seats.iter().map(Vec::len)))
        .then_some(Seating { group, total: record.total, revision: record.revision, seats })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{api::object, model::fixtures::*};

    #[test]
    fn seats_read_back_only_from_the_groups_own_workload_with_quota_for_each() {
        let group = GroupId { namespace: "ns".into(), name: "Train_1.".into() };
        let seats = vec![vec![Seat::Taken(pod("").id), Seat::Vacant, Seat::Done]];
        let seating = Seating { group, total: 3, revision: 7, seats };
        let own = workload_name(&seating.group);
        assert!(is_object_name(&own), "{own}");
        for (name, count, expected) in [(&*own, 3, true), (&own, 1, false), ("other", 3, false)] {
            let mut metadata = metadata(&seating, &[]);
            (metadata["namespace"], metadata["name"]) = (json!("ns"), json!(name));
            let sets = [PodSet { count, ..PodSet::default() }];
            let read = decode(&object(json!({"metadata": metadata})), &sets);
            assert_eq!(read.as_ref(), expected.then_some(&seating));
        }
    }
}
