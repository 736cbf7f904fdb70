use jiff::SignedDuration;

use super::*;
use crate::model::{
    DeclaredTimes, JobTiming, Phase, Pod, PodTiming, PreemptionPolicy, QueueingStrategy,
    StopPolicy, Workload, condition,
    fixtures::{self, at},
};

const NOW: i64 = 1000;

/// One pod that waits, and runs for this many seconds if it says.
fn waiting(name: &str, cpus: u32, run_for: Option<u32>) -> Work {
    let requests = format!("cpu={cpus}");
    let declared = DeclaredTimes { run_for_seconds: run_for, ..DeclaredTimes::default() };
    let timing = PodTiming { declared, grace_seconds: 30, ..PodTiming::default() };
    let pods = vec![Arc::new(Pod { timing, ..fixtures::pod(&requests) })];
    Work { workload: fixtures::workload(name, &requests).into(), pods, job: None }
}

impl Work {
    fn with(mut self, change: impl FnOnce(&mut Workload, &mut Pod)) -> Self {
        change(Arc::make_mut(&mut self.workload), Arc::make_mut(&mut self.pods[0]));
        self
    }

    fn running_for(self, seconds: i64) -> Self {
        // Half a second is added to a time that comes from the API.
        let since = at(NOW - seconds) - SignedDuration::from_millis(500);
        self.with(|workload, pod| {
            *workload = workload.clone().admitted_to("spot");
            workload.conditions.iter_mut().for_each(|it| it.last_transition_time = since);
            (pod.node, pod.released_by) = (Some("node".into()), Some(workload.uid.clone()));
            pod.timing.started = Some(since);
        })
    }

    fn of_job(mut self, job: JobTiming) -> Self {
        self = self.with(|workload, _| {
            (workload.pod, workload.marked, workload.owned) = (None, false, false)
        });
        Self { pods: vec![], job: Some(job), ..self }
    }
}

/// Four CPUs of quota, under the embedded admitter.
fn input(work: Vec<Work>) -> Input {
    Input {
        rules: Rules::Embedded,
        cluster: quota_of(&fixtures::cluster().group("cpu=4", &[("spot", "")])),
        lacks_settings: false,
        work,
        history: Arc::default(),
        free_quota: FreeQuota::default(),
        now: at(NOW),
    }
}

/// `name wait basis caveats`, in order of place.
fn lines(input: Input) -> Vec<String> {
    let mut estimates = Vec::from_iter(estimate(input));
    estimates.sort_by_key(|it| it.1.place);
    let line = |(name, Estimate { start, grounds, .. }): (String, Estimate)| {
        let wait = start.map_or("-".into(), |it| (it.as_second() - NOW).to_string());
        let basis = grounds.basis.iter().map(|it| format!("{it:?}"));
        let words = [name, wait]
            .into_iter()
            .chain(basis)
            .chain(grounds.caveats.iter().map(|it| format!("{it:?}")));
        Vec::from_iter(words).join(" ")
    };
    estimates.into_iter().map(line).collect()
}

#[test]
fn a_small_pod_overtakes_a_large_one_unless_the_queue_is_strict() {
    for (strategy, expected) in [
        (QueueingStrategy::BestEffortFifo, ["large 200 RunFor", "small 60 RunFor"]),
        (QueueingStrategy::StrictFifo, ["large 200 RunFor", "small 250 RunFor"]),
    ] {
        let mut input = input(vec![
            waiting("short", 1, Some(100)).running_for(40),
            waiting("long", 3, Some(300)).running_for(100),
            waiting("large", 4, Some(50)),
            waiting("small", 1, Some(10)),
        ]);
        input.cluster.queue_mut().strategy = strategy;
        assert_eq!(lines(input), expected);
    }
}

#[test]
fn the_earliest_declared_end_counts_and_is_named() {
    let holder = || waiting("holder", 4, Some(500)).running_for(100);
    let of_job = |active_deadline_seconds, run_for_seconds| {
        let declared = DeclaredTimes { active_deadline_seconds, run_for_seconds };
        holder().of_job(JobTiming { declared, waves: 3, owner: None })
    };
    for (holder, expected) in [
        (holder().with(|it, _| it.time_limit = Some(900)), "next 400 RunFor"),
        (holder().with(|it, _| it.time_limit = Some(300)), "next 200 MaxExecTime"),
        (
            holder().with(|_, it| it.timing.declared.active_deadline_seconds = Some(150)),
            "next 50 ActiveDeadline",
        ),
        (of_job(Some(1000), Some(200)), "next 506 RunFor"),
        (of_job(Some(400), Some(200)), "next 300 ActiveDeadline"),
        // An autoscaler has yet to add its node.
        (holder().with(|_, it| (it.node, it.timing.started) = (None, None)), "next 500 RunFor"),
        (
            holder().with(|_, it| it.timing.declared.run_for_seconds = Some(80)),
            "next 20 RunFor Overruns",
        ),
        (holder().with(|_, it| it.deletion_due = Some(at(NOW + 7))), "next 7 GracePeriod"),
    ] {
        assert_eq!(lines(input(vec![holder, waiting("next", 4, None)])), [expected]);
    }
}

#[test]
fn failing_those_the_owners_and_then_the_queues_longer_runs_count() {
    let mut history = History::default();
    for (owner, seconds, interrupted) in [
        ("a", 10, false),
        ("a", 400, false),
        ("b", 200, false),
        ("b", 250, false),
        ("a", 900, true),
    ] {
        let timing =
            PodTiming { started: Some(at(0)), finished: Some(at(seconds)), ..PodTiming::default() };
        let (owner, released_by) = (Some(owner.into()), Some("w".into()));
        history.add_pod(
            &Pod {
                owner,
                released_by,
                timing,
                interrupted,
                phase: Phase::Succeeded,
                ..fixtures::pod("")
            },
            None,
        );
    }
    let history = Arc::new(history);
    for (owner, queue, expected) in [
        ("a", "lq", "next 300 OwnerHistory"),
        ("c", "lq", "next 150 QueueHistory"),
        ("c", "other", "next - UnknownRunTimes"),
    ] {
        let holder = waiting("holder", 4, None).running_for(100);
        let holder = holder
            .with(|workload, pod| (workload.queue, pod.owner) = (queue.into(), Some(owner.into())));
        let input =
            Input { history: history.clone(), ..input(vec![holder, waiting("next", 1, None)]) };
        assert_eq!(lines(input), [expected]);
    }
}

#[test]
fn work_with_no_run_time_is_taken_never_to_end() {
    let work = vec![
        waiting("endless", 2, None).running_for(5),
        waiting("timed", 2, Some(65)).running_for(5),
        waiting("half", 2, Some(10)),
        waiting("whole", 4, None),
        waiting("with-too-much", 5, Some(10)),
    ];
    let expected = ["half 60 RunFor UnknownRunTimes", "whole - UnknownRunTimes", "with-too-much -"];
    assert_eq!(lines(input(work)), expected);
}

#[test]
fn a_preemptor_waits_for_the_grace_period_and_a_victim_that_returns_keeps_its_place() {
    for (resubmit, last) in
        [(false, "last 130 RunFor GracePeriod"), (true, "last 630 RunFor GracePeriod")]
    {
        let mut input = input(vec![
            waiting("victim", 4, Some(500)).running_for(400).with(|_, pod| pod.resubmit = resubmit),
            waiting("urgent", 4, Some(100)).with(|it, _| it.priority.value = 9),
            waiting("last", 4, None).with(|it, _| it.created = at(1)),
        ]);
        input.cluster.queue_mut().preemption = PreemptionPolicy::LowerPriority;
        assert_eq!(lines(input), ["urgent 30 GracePeriod", last]);
    }
}

#[test]
fn a_stopped_queue_gives_a_place_and_no_time_and_a_cordon_is_named() {
    let mut stopped = input(vec![waiting("next", 1, Some(5))]);
    stopped.cluster.queue_mut().stop_policy = StopPolicy::Hold;
    assert_eq!(lines(stopped), ["next -"]);

    let mut cluster =
        fixtures::cluster().group("cpu=4", &[("spot", "")]).node("n", "amd64", "", "");
    cluster.node_mut("n").cordoned = true;
    let cordoned = Input { cluster: quota_of(&cluster), ..input(vec![waiting("next", 1, None)]) };
    assert_eq!(lines(cordoned), ["next 0 FreeQuota NodeRoom"]);
}

#[test]
fn kueue_breaks_ties_by_uid_and_takes_a_second_to_retry_and_keeps_its_back_off() {
    let work = vec![
        waiting("z-older", 4, Some(10)).with(|it, _| it.version = 1),
        waiting("a-newer", 4, Some(10)).with(|it, _| it.version = 2),
        waiting("backing-off", 4, None).with(|it, _| it.requeue_at = Some(at(NOW + 60))),
        waiting("done", 4, None)
            .running_for(9)
            .with(|it, _| *it = it.clone().with(condition::FINISHED, true, "")),
    ];
    let expected = ["a-newer 0 FreeQuota", "z-older 11 RunFor", "backing-off 60 RunFor BackOff"];
    assert_eq!(lines(Input { rules: Rules::Kueue, ..input(work) }), expected);
}
