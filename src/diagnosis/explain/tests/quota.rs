//! Quota under Kueue's configuration, in cohorts, and during a drain.

use serde_json::{Value, json};

use super::*;
use crate::{api::kueue_config, model::LocalQueue};

fn configured(mut cluster: Cluster, sections: Value) -> Cluster {
    cluster.kueue.configuration = Some(kueue_config::decode_file(&sections).unwrap());
    cluster
}

/// The queue has no quota of its own, and its cohort has 8 CPUs.
fn borrowing() -> Cluster {
    let mut cluster = spot("cpu=0").cohort("all", "");
    cluster.queue_mut().cohort = Some("all".into());
    cluster.cohorts.get_mut("all").unwrap().groups = spot("cpu=8").queue_mut().groups.clone();
    cluster
}

fn view_of(cluster: Cluster, workloads: impl IntoIterator<Item = Workload>) -> View {
    let mut view = View::of(cluster);
    view.workloads =
        workloads.into_iter().map(|it| Arc::new(Workload { pod: None, ..it })).collect();
    view
}

/// The outlook, the cause, and all that the steps say.
fn foreseen(view: &View, requests: &str) -> (Outlook, String, String) {
    let found = with_input(draft(requests), |it| forecast(view, it)).0;
    let lines = found.steps.iter().flat_map(|it| [&it.summary].into_iter().chain(&it.details));
    (found.runs, found.cause.unwrap_or_default(), Vec::from_iter(lines.cloned()).join("\n"))
}

#[test]
fn an_excluded_resource_is_no_obstacle_and_an_unread_configuration_is_a_doubt() {
    let requests = "cpu=1 ephemeral-storage=1";
    let mut cluster = spot("cpu=1");
    cluster.node_mut("s").allocatable.extend(amounts("ephemeral-storage=9"));
    assert_eq!(foreseen(&View::of(cluster.clone()), requests).1, cause::EXCEEDS_QUOTA);

    let mut unread = View::of(cluster.clone());
    unread.unseen.insert(DataSource::KueueConfiguration, ReadFailure::Forbidden);
    let (runs, _, text) = foreseen(&unread, requests);
    assert!(
        runs == Outlook::Unknown && text.contains("cannot be read: Kueue's configuration"),
        "{text}"
    );

    let excluded = json!({"resources": {"excludeResourcePrefixes": ["ephemeral"]}});
    let mut view = View::of(configured(cluster, excluded));
    assert_eq!(foreseen(&view, requests).0, Outlook::Yes);
    view.is_embedded = Some(true);
    assert_eq!(foreseen(&view, requests).1, cause::EXCEEDS_QUOTA);
}

#[test]
fn what_a_cohort_lends_counts_and_is_told_as_borrowed() {
    let view = view_of(borrowing(), [workload("old", "cpu=6").admitted_to("spot")]);
    assert_eq!(foreseen(&view, "cpu=2").0, Outlook::Yes);
    let (runs, cause, text) = foreseen(&view, "cpu=3");
    assert_eq!((runs, cause.as_str()), (Outlook::No, cause::WAITING_FOR_QUOTA));
    assert!(
        text.contains(
            "6 in use (0 of the queue's own, 6 borrowed) and 2 free for it in cohort all"
        ),
        "{text}"
    );
    let (_, cause, text) = foreseen(&view, "cpu=9");
    assert!(cause == cause::EXCEEDS_QUOTA && text.contains("in cohort all is 8"), "{text}");
}

#[test]
fn without_sight_of_the_cohorts_a_shortage_is_a_doubt() {
    let mut view = View::of(borrowing());
    view.cluster.cohorts.clear();
    view.unseen.insert(DataSource::Cohorts, ReadFailure::Forbidden);
    assert_eq!(foreseen(&view, "cpu=1").0, Outlook::Unknown);
}

#[test]
fn with_fair_sharing_the_share_is_told() {
    let cluster = configured(borrowing(), json!({"fairSharing": {}}));
    let text =
        foreseen(&view_of(cluster, [workload("old", "cpu=6").admitted_to("spot")]), "cpu=3").2;
    assert!(text.contains("this queue's is 750"), "{text}");
}

#[test]
fn a_local_queue_that_has_used_less_is_ahead_of_older_work() {
    let sharing =
        json!({"admissionFairSharing": {"usageHalfLifeTime": "1h", "usageSamplingInterval": "1m"}});
    let mut cluster = configured(spot("cpu=1"), sharing);
    let greedy = LocalQueue {
        name: "greedy".into(),
        consumed: amounts("cpu=50"),
        ..cluster.local_queues["ns/lq"].clone()
    };
    cluster.local_queues.insert("ns/greedy".into(), greedy);
    let older = Workload { queue: "greedy".into(), ..workload("older", "cpu=1") };
    let mut view = view_of(cluster, [workload("running", "cpu=1").admitted_to("spot"), older]);
    assert!(foreseen(&view, "cpu=1").2.contains("Number 2 of 2 in line"));
    view.cluster.queue_mut().orders_by_usage = true;
    assert!(foreseen(&view, "cpu=1").2.contains("Number 1 of 2 in line"));
}

#[test]
fn a_flavor_with_no_quota_and_cordoned_nodes_is_being_drained() {
    let mut cluster = spot("cpu=0");
    cluster.node_mut("s").cordoned = true;
    let text =
        foreseen(&view_of(cluster, [workload("old", "cpu=8").admitted_to("spot")]), "cpu=1").2;
    assert!(
        text.contains("spot is being drained: its quota is 0, with 1 of 1 node cordoned"),
        "{text}"
    );
    assert!(!text.contains("8 of 0"), "{text}");
}

#[test]
fn a_setting_that_is_not_modelled_is_named() {
    let cluster = configured(spot("cpu=1"), json!({"featureGates": {"PriorityBoost": true}}));
    let text = foreseen(&View::of(cluster), "cpu=1").2;
    assert!(
        text.contains("Left out: Kueue's configuration sets featureGates.PriorityBoost"),
        "{text}"
    );
}
