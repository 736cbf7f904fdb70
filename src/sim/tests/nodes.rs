//! The built-in filters and scorers.

use super::*;

#[test]
fn a_pod_waits_for_room_an_exact_fit_will_do_and_a_small_one_may_pass() {
    let pods = [
        pod("a", 3, 0, 10),
        pod("b", 4, 1, 10),
        pod("c", 1, 2, 5),
        pod("high", 4, 3, 10).spec(json!({"priority": 1})),
    ];
    let expected = [
        "a 0-10 Succeeded n",
        "b 20-30 Succeeded n",
        "c 2-7 Succeeded n",
        "high 10-20 Succeeded n",
    ];
    assert_eq!(run(&[node("n", 4)], pods), expected);
}

#[test]
fn taints_cordons_selectors_and_affinity_close_nodes() {
    let zone = json!({"matchExpressions": [{"key": "zone", "operator": "DoesNotExist"}]});
    let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [zone]}}});
    let tainted = |effect: &str| json!({"spec": {"taints": [{"key": "a", "effect": effect}]}});
    for (large, spec, expected) in [
        (json!({}), json!({}), "large"),
        (tainted("NoExecute"), json!({}), "small"),
        (tainted("PreferNoSchedule"), json!({}), "large"),
        (json!({"spec": {"unschedulable": true}}), json!({}), "small"),
        (json!({"status": {"allocatable": {"pods": 0}}}), json!({}), "small"),
        (json!({}), json!({"nodeSelector": {"kubernetes.io/hostname": "small"}}), "small"),
        (json!({"metadata": {"labels": {"zone": "a"}}}), json!({"affinity": affinity}), "small"),
    ] {
        let nodes = [node("small", 2), merged(node("large", 64), large)];
        let found = run(&nodes, [pod("p", 1, 0, 1).spec(spec)]);
        assert_eq!(found, [format!("p 0-1 Succeeded {expected}")]);
    }
}

#[test]
fn a_host_port_is_taken_for_its_protocol_and_address() {
    let on = |name, port| {
        let port = merged(json!({"containerPort": 80, "hostPort": 80}), port);
        pod(name, 1, 0, 10).container(json!({"ports": [port]}))
    };
    let pods = [
        on("one", json!({"hostIP": "10.0.0.1"})),
        on("two", json!({"hostIP": "10.0.0.2"})),
        on("udp", json!({"protocol": "UDP"})),
        on("any", json!({})),
        on("host", json!({"hostPort": null})).spec(json!({"hostNetwork": true})),
    ];
    let starts: Vec<_> =
        run(&[node("n", 9)], pods).iter().map(|it| it.replace(" Succeeded n", "")).collect();
    assert_eq!(starts, ["one 0-10", "two 0-10", "udp 0-10", "any 10-20", "host 20-30"]);
}

#[test]
fn the_weights_decide_between_nodes() {
    let sized = |name, cpu, memory: &str| {
        merged(node(name, cpu), json!({"status": {"allocatable": {"memory": memory}}}))
    };
    for (scorers, expected) in [
        (json!({"leastAllocated": 1}), "roomy"),
        (json!({"mostAllocated": 1}), "tight"),
        (json!({"balanced": 1}), "even"),
        (json!({"balanced": 1, "leastAllocated": 9}), "roomy"),
    ] {
        let cluster = [
            sized("roomy", 100, "5Gi"),
            sized("tight", 1, "2Gi"),
            sized("even", 4, "4Gi"),
            settings(json!({"scorers": scorers})),
        ];
        let builder =
            pod("p", 1, 0, 1).container(json!({"resources": {"requests": {"memory": "1Gi"}}}));
        assert_eq!(run(&cluster, [builder]), [format!("p 0-1 Succeeded {expected}")]);
    }
}

fn crowd() -> Scenario {
    let nodes =
        merged(node("n", 8), json!({"metadata": {"annotations": {"tollgate.dev/copies": "7"}}}));
    let stream = |cpu: u32| pod(&cpu.to_string(), cpu, 0, 0).repeated("60", cpu, "~20s");
    scenario(&[nodes], [1, 3, 8].map(stream))
}

#[test]
fn the_seed_decides_everything_random() {
    assert_eq!(result(&crowd().with_seed(1)), result(&crowd().with_seed(1)));
    assert_ne!(result(&crowd().with_seed(1))["pods"], result(&crowd().with_seed(2))["pods"]);
}

/// With a filter, every pod is tried on its own against every node.
#[test]
fn sharing_rankings_between_identical_pods_changes_no_placement() {
    struct Any;
    impl Filter for Any {
        fn filter(&mut self, _: &PodInfo<'_>, node: &NodeInfo<'_>) -> Result<(), String> {
            assert!(node.requested("cpu") < 8.0);
            Ok(())
        }
    }
    let mut plain = Simulator::new(&crowd()).unwrap();
    plain.register_filter(Any);
    plain.run();
    assert_eq!(json!(plain.report()), result(&crowd()));
}
