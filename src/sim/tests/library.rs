//! Plugins, and controlling a run through its handle.

use super::*;

struct By<F>(F);

impl<F: FnMut(&PodInfo<'_>, &NodeInfo<'_>) -> Result<(), String> + Send> Filter for By<F> {
    fn filter(&mut self, pod: &PodInfo<'_>, node: &NodeInfo<'_>) -> Result<(), String> {
        self.0(pod, node)
    }
}

/// The score of node `b`. For any other node, this fails.
struct Likes(i64);

impl Scorer for Likes {
    fn score(&mut self, _: &PodInfo<'_>, node: &NodeInfo<'_>) -> Result<i64, ScoreError> {
        if node.name() == "b" { Ok(self.0) } else { Err("unknown".into()) }
    }
}

#[test]
fn scores_are_weighted_and_added_and_an_error_counts_as_zero() {
    for (scorers, expected) in [
        (&[(1, 1)][..], "b"),
        (&[(1, -1)], "a"),
        (&[(1, 5), (2, -3)], "a"),
        (&[(u32::MAX, i64::MAX), (1, -3)], "b"),
    ] {
        let mut simulator =
            Simulator::new(&scenario(&[node("a", 4), node("b", 4)], [pod("p", 1, 0, 1)])).unwrap();
        scorers.iter().for_each(|&(weight, score)| simulator.register_scorer(weight, Likes(score)));
        simulator.run();
        assert_eq!(history(&mut simulator), [format!("p 0-1 Succeeded {expected}")]);
    }
}

#[test]
fn a_filter_can_distinguish_identical_pods_and_its_reason_is_reported() {
    let mut simulator =
        Simulator::new(&scenario(&[node("n", 4)], [pod("p", 1, 0, 1).annotated("copies", "2")]))
            .unwrap();
    simulator.register_filter(By(
        |pod: &PodInfo<'_>, _: &NodeInfo<'_>| {
            if pod.name() == "p-0" { Err("unlucky".into()) } else { Ok(()) }
        },
    ));
    simulator.run();
    assert_eq!(history(&mut simulator), ["p-0 Pending NotPlaced", "p-1 0-1 Succeeded n"]);
    assert!(simulator.report().pods().next().unwrap().message.unwrap().ends_with("1: unlucky"));
}

#[test]
fn pods_can_be_submitted_during_a_run_and_between_two() {
    let mut simulator =
        Simulator::new(&scenario(&[node("n", 4)], [pod("first", 1, 7, 99)])).unwrap();
    let handle = simulator.handle();
    simulator.register_filter(By(move |own: &PodInfo<'_>, _: &NodeInfo<'_>| {
        match own.name().as_str() {
            "first" => {
                handle.submit_pod(&pod("child", 1, 0, 1).0.to_string()).map_err(|it| it.to_string())
            }
            _ => Ok(()),
        }
    }));
    assert_eq!(simulator.run_until(Duration::from_secs(20)), Ending::Paused);
    simulator.submit_pod(&pod("now", 1, 0, 1).0.to_string()).unwrap();
    simulator.submit_pod(&pod("later", 1, 50, 1).0.to_string()).unwrap();
    assert!(simulator.submit_pod("kind: Node").unwrap_err().to_string().contains("only a Pod"));
    assert_eq!(simulator.run(), Ending::Finished);
    let expected = [
        "first 7-106 Succeeded n",
        "child 7-8 Succeeded n",
        "now 20-21 Succeeded n",
        "later 50-51 Succeeded n",
    ];
    assert_eq!(history(&mut simulator), expected);
    assert_eq!(simulator.handle().progress(), (4, 4));
}

#[test]
fn a_cancelled_run_reports_what_it_has_and_can_go_on_on_another_thread() {
    let scenario = scenario(&[node("n", 4)], [pod("a", 1, 5, 9), pod("b", 1, 6, 9)]);
    let mut simulator = Simulator::new(&scenario).unwrap();
    let mut handle = Some(simulator.handle());
    simulator.register_filter(By(move |_: &PodInfo<'_>, _: &NodeInfo<'_>| {
        handle.take().iter().for_each(Handle::cancel);
        Ok(())
    }));
    assert_eq!(simulator.run(), Ending::Cancelled);
    assert_eq!(json!(simulator.report())["cancelled"], true);
    assert_eq!(history(&mut simulator), ["a 5- Running n"]);
    let rest = std::thread::spawn(move || (simulator.run(), json!(simulator.report())));
    assert_eq!(rest.join().unwrap(), (Ending::Finished, result(&scenario)));
}
