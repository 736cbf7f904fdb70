use proptest::prelude::*;

use super::{
    report::{Dimension, Span, hours},
    *,
};
use crate::model::fixtures::{amounts, at, labels, seeded};

fn charge(namespace: &str, requests: &str) -> Charge {
    let usage = [("spot".into(), amounts(requests))].into();
    Charge { namespace: namespace.into(), queue: "lq".into(), cluster_queue: "cq".into(), usage }
}

/// The seconds used and lost, and the count and sum of the waits.
fn sums(meters: &[&Meter]) -> [f64; 4] {
    let resources = || meters.iter().flat_map(|it| it.totals.resources.values());
    let waits = || meters.iter().flat_map(|it| it.totals.waits.values());
    [
        resources().map(|it| it.used).sum(),
        resources().map(|it| it.lost).sum(),
        waits().map(|it| it.counts.iter().sum::<u64>() as f64).sum(),
        waits().map(|it| it.sum).sum(),
    ]
}

#[test]
fn a_job_that_gives_back_some_quota_is_charged_less_from_then_on() {
    let mut meter = Meter::default();
    for (requests, now) in [("cpu=4", 10), ("cpu=4", 15), ("cpu=1", 20)] {
        meter.hold("job", charge("a", requests), (at(3), at(10)), at(now));
    }
    meter.count_until(at(18));
    assert_eq!(sums(&[&meter]), [32.0, 0.0, 1.0, 7.0]);
    meter.end("job", at(30), true);
    meter.count_until(at(99));
    assert_eq!(sums(&[&meter]), [50.0, 20.0, 1.0, 7.0]);
    assert!(meter.is_idle());
}

#[test]
fn a_pod_that_has_grown_loses_no_more_than_it_has_used() {
    let mut meter = Meter::default();
    for (requests, now) in [("cpu=1", 0), ("cpu=4", 100)] {
        meter.hold("pod", charge("a", requests), (at(0), at(0)), at(now));
    }
    meter.end("pod", at(110), true);
    meter.count_until(at(200));
    assert_eq!(sums(&[&meter])[..2], [140.0, 140.0]);
}

#[test]
fn series_beyond_the_bound_are_added_up_and_idle_ones_go_only_once_scraped() {
    let mut meter = Meter::default();
    for index in 0..10_050 {
        let name = format!("team-{index}");
        meter.hold(&name, charge(&name, "cpu=1"), (at(0), at(0)), at(0));
        meter.end(&name, at(2), false);
    }
    meter.count_until(at(10));
    assert_eq!((meter.totals.resources.len(), meter.totals.waits.len()), (10_001, 1001));
    assert_eq!(sums(&[&meter]), [20_100.0, 0.0, 10_050.0, 0.0]);
    for (scraped, expected) in [(3600, 10_001), (3610, 0)] {
        meter.totals.expire(at(scraped));
        assert_eq!(meter.totals.resources.len(), expected);
    }
}

#[test]
fn hours_are_added_up_over_leaders_and_only_for_the_period() {
    let span = |text: &str, since, lowest, highest| Span {
        labels: labels(&format!("{text} since={}", at(since))),
        lowest,
        highest,
    };
    let gib = f64::from(1 << 30);
    let used = [
        span("namespace=a resource=cpu flavor=x", 0, 7200.0, 10_800.0),
        span("namespace=monitoring exported_namespace=a resource=cpu flavor=y", 500, 900.0, 7200.0),
        span("namespace=b resource=memory", 100, gib, 1800.0 * gib),
        span("namespace=idle resource=cpu", 0, 50.0, 50.0),
    ];
    let lost = [span("namespace=a resource=cpu", 500, 900.0, 900.0)];
    let table = |namespace| {
        let rows = hours(&used, &lost, at(100), &[Dimension::Namespace], namespace).into_iter();
        Vec::from_iter(rows.map(|it| {
            format!("{} {} {} {}", it.namespace.unwrap(), it.hours, it.unit, it.preempted_hours)
        }))
    };
    assert_eq!(table(None), ["a 3 core 0.25", "b 0.5 GiB 0"]);
    assert_eq!(table(Some("a")), ["a 3 core 0.25"]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn two_leaders_together_count_every_second_once(
        runs in prop::collection::vec((0..50_i64, 0..50_i64, 1..5_i64, any::<bool>()), 1..8),
        scrapes in prop::collection::btree_set(0..120_i64, 0..6),
        last_scrape in 0..120_i64,
    ) {
        let (mut old, mut new) = (Meter::default(), Meter::default());
        // Runs start and end on even seconds and scrapes are on odd ones, so that none coincide.
        let handover = 2 * last_scrape + 1;
        for now in 0..=300 {
            for (index, &(start, length, cpus, is_preempted)) in runs.iter().enumerate() {
                for meter in [&mut old, &mut new] {
                    let (uid, charge) = (index.to_string(), || charge("a", &format!("cpu={cpus}")));
                    if now == 2 * start {
                        meter.hold(&uid, charge(), (at(0), at(now)), at(now));
                    }
                    if now == 2 * (start + length) {
                        meter.end(&uid, at(now), is_preempted);
                    }
                }
            }
            if now == handover {
                new.count_from(at(handover));
            }
            if now == handover || now == 300 || (now % 2 == 1 && scrapes.contains(&(now / 2))) {
                if now <= handover { &mut old } else { &mut new }.count_until(at(now));
            }
        }
        let sum = |each: fn(&(i64, i64, i64, bool)) -> i64| runs.iter().map(each).sum::<i64>() as f64;
        let expected = [
            sum(|it| 2 * it.1 * it.2),
            sum(|it| 2 * it.1 * it.2 * i64::from(it.3)),
            sum(|_| 1),
            sum(|it| 2 * it.0),
        ];
        prop_assert_eq!(sums(&[&old, &new]), expected);
    }
}
