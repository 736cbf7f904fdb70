//! `tollgate status`

use std::process::{Command, Stdio};

use crate::lab::{controller::*, registry::push, *};

needs!(Cli);

fn cluster_queue<'a>(lab: &Lab, status: &'a Value) -> &'a Value {
    let mut all = items(&status["clusterQueues"]).iter();
    all.find(|it| it["name"] == lab.own("queue")).unwrap_or(&Value::Null)
}

#[test]
fn quota_and_pods_are_counted_by_queue_and_flavor() {
    needs!(Registry);
    let lab = Lab::two_tiers(json!({}));
    lab.pod("running").cpu("500m").placed();
    let oldest = lab.pod("waiting").cpu("2").queued();
    lab.pod("held").image(&push(&lab.name, &["s390x"])).create().waits("IncompatibleImage", "");
    lab.pod("lost").labels(json!({QUEUE_LABEL: "absent"})).create().waits("QueueNotReady", "");
    let answer = lab.ask(&["status"], |_| true);
    answer.says(&[
        "ClusterQueue queue: 1 running, 1 waiting, 1 held, oldest wait",
        "Held: 1 IncompatibleImage",
        "spot 1 cpu 500m 1 [##########..........]",
        "regular 0 cpu 0 1 [....................]",
        "queue queue Active 1 1 1",
        "absent - Missing 0 0 1",
    ]);
    let pods = json!({
        "running": 1,
        "released": 0,
        "waiting": 1,
        "held": 1,
        "heldByReason": {"IncompatibleImage": 1},
        "oldestWaitingSince": oldest.get()["metadata"]["creationTimestamp"],
    });
    assert_eq!((answer.code, &cluster_queue(&lab, answer.json())["pods"]), (0, &pods));

    let answer = lab.ask(&["status", &lab.as_tenant()], |_| true);
    answer.says(&["queue queue Active 1 1 1", "for lack of permission:", "ClusterQueues"]);
    assert_eq!((answer.at("/clusterQueues"), answer.at("/localQueues/1/pods")), (json!([]), pods));
}

#[test]
fn a_cordoned_flavor_is_draining_and_its_released_pod_is_not_running() {
    let lab = Lab::spot();
    lab.change_node("spot", json!({"unschedulable": true}));
    let pod = lab.pod("a").create();
    until("its release", || pod.is_released());
    let answer = lab.ask(&["status"], |it| cluster_queue(&lab, it)["pods"]["released"] == 1);
    answer.says(&[
        "ClusterQueue queue: 0 running, 1 without a node",
        "Draining: flavor spot: 1 of 1 node cordoned",
        "queue queue Active 0 (+1) 0 0",
    ]);
}

#[test]
fn a_watch_shows_a_change_and_ends_quietly_when_its_reader_does() {
    let lab = Lab::spot();
    let mut watch = prepared("status");
    let mut watch =
        watch.args(["-w", "-ojson", "-n", &lab.name]).stdout(Stdio::piped()).spawn().unwrap();
    let running = |it: Value| it["localQueues"][0]["pods"]["running"].as_u64().unwrap();
    let stream = serde_json::Deserializer::from_reader(watch.stdout.take().unwrap());
    let mut counts = stream.into_iter().map(|it| running(it.unwrap()));
    assert_eq!(counts.next(), Some(0));
    let pod = lab.pod("a").placed();
    assert!(counts.take(50).any(|it| it == 1));
    pod.remove();
    assert_eq!(eventually("the watch to end", || watch.try_wait().unwrap()).code(), Some(0));
}

#[test]
fn colour_needs_a_terminal_and_no_no_color() {
    let lab = Lab::spot();
    let line = format!("'{}' status -n {}", program(), lab.name);
    let on_terminal = |no_color| {
        let mut script = Command::new("script");
        script.args(["-qec", &line, "/dev/null"]).env("TERM", "xterm").env("NO_COLOR", no_color);
        String::from_utf8(script.stdin(Stdio::null()).output().unwrap().stdout).unwrap()
    };
    let outputs = [on_terminal(""), on_terminal("1"), command("status", &["-n", &lab.name]).1];
    assert!(outputs.iter().all(|it| it.contains("LOCALQUEUE")), "{outputs:?}");
    assert_eq!(outputs.map(|it| it.contains('\u{1b}')), [true, false, false]);
}

#[test]
fn kubectl_runs_it_as_a_plugin() {
    let lab = Lab::spot();
    let folder = format!("{}/{}", env!("CARGO_TARGET_TMPDIR"), lab.name);
    std::fs::create_dir(&folder).unwrap();
    std::os::unix::fs::symlink(program(), format!("{folder}/kubectl-tollgate")).unwrap();
    let mut kubectl = Command::new(setting("KUBECTL"));
    kubectl.args(["tollgate", "-n", &lab.name, "status", "-o", "json"]).env("PATH", folder);
    let status: Value = serde_json::from_slice(&kubectl.output().unwrap().stdout).unwrap();
    assert_eq!(status["localQueues"][0]["namespace"], lab.name);
}
