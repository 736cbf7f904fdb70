//! `tollgate explain -f`: each forecast is followed by the real thing.

use super::*;

pub fn file(lab: &Lab, manifests: &[Value]) -> String {
    let path = format!("{}/{}.yaml", env!("CARGO_TARGET_TMPDIR"), lab.name);
    std::fs::write(&path, manifests.iter().map(|it| format!("---\n{it}\n")).collect::<String>())
        .unwrap();
    path
}

#[track_caller]
fn foreseen<'a>(lab: &'a Lab, drafts: &[&Draft<'_>], cause: Option<&str>) -> Answer<'a> {
    let manifests: Vec<_> = drafts.iter().map(|it| it.manifest()).collect();
    explained(lab, &["-f", &file(lab, &manifests)], cause)
}

#[test]
fn the_flavor_and_nodes_are_foreseen_and_nothing_is_written() {
    needs!(Registry);
    let lab = Lab::two_tiers(json!({}));
    let draft = lab.pod("a").image(&push(&lab.name, &["arm64"]));
    let answer = foreseen(&lab, &[&draft], None);
    assert_eq!(answer.says(&["Pod ns/a would run."]).code, 0);
    assert_eq!(
        answer.at("/forecast"),
        json!({"waits": false, "flavors": ["regular"], "nodes": ["regular"], "preempts": []})
    );
    assert!(["Pod", "Workload", "Event"].iter().all(|it| lab.all(it).list().is_empty()));
    assert_eq!(draft.create().node(), "regular");
}

#[test]
fn the_victim_is_foreseen() {
    let lab = Lab::spot();
    let spared = lab.pod("spared").cpu("500m").priority(2).placed();
    let victim = lab.pod("victim").cpu("500m").priority(1).placed();
    let draft = lab.pod("urgent").cpu("500m").priority(9);
    let answer = foreseen(&lab, &[&draft], None);
    answer.says(&["would run, after preempting Pod ns/victim"]);
    let named = json!([{"namespace": lab.name, "kind": "Pod", "name": "victim", "priority": 1}]);
    assert_eq!(
        (answer.at("/forecast/preempts"), answer.at("/forecast/waits")),
        (named, json!(true))
    );
    assert!(victim.is_untouched());
    draft.create();
    victim.terminating();
    assert!(spared.is_untouched());
}

#[test]
fn each_pod_of_a_file_finds_the_earlier_ones_in_line() {
    let lab = Lab::two_tiers(json!({}));
    let drafts = ["a", "b", "c"].map(|it| lab.pod(it));
    let answer = foreseen(&lab, &drafts.each_ref(), Some("WaitingForQuota"));
    let flavor = |it: &Value| lab.short(text(&it["forecast"]["flavors"][0]));
    assert_eq!(Vec::from_iter(answer.objects.iter().map(flavor)), ["spot", "regular", ""]);
    answer.says(&[
        "Pod ns/c would wait for quota",
        "Number 1 of 1 in line",
        "1 of 1 in use: 1 by Pod ns/a",
    ]);
    assert_eq!(answer.code, 1);
    let [a, b, c] = drafts;
    assert_eq!([a.create().node(), b.create().node()], ["spot", "regular"]);
    c.queued();
}

#[test]
fn a_group_is_foreseen_as_a_whole() {
    let lab = Lab::two_tiers(json!({}));
    let member = |name, cpu| lab.pod(name).cpu(cpu).in_group("g", 2);
    foreseen(&lab, &[&member("a", "500m")], Some("GroupIncomplete"));
    foreseen(&lab, &[&member("a", "600m"), &member("b", "600m")], Some("ExceedsQuota"));
    let answer = foreseen(&lab, &[&member("a", "500m"), &member("b", "500m")], None);
    assert!(answer.objects.iter().all(|it| it["forecast"]["flavors"] == json!([lab.own("spot")])));
}

#[test]
fn the_api_servers_defaults_and_refusals_count() {
    let lab = Lab::spot();
    let bad = lab.pod("bad").container(json!({"name": "Not A Name"}));
    foreseen(&lab, &[&bad], Some("Refused")).says(&["spec.containers[0].name"]);
    let slip = lab.pod("slip").container(json!({"resource": {}}));
    let both = lab
        .ask(&["explain", "-f", &file(&lab, &[lab.pod("a").manifest(), slip.manifest()])], |_| {
            true
        });
    let is_strict = !kubectl("get --raw /version").unwrap().contains("v1.24.");
    assert_eq!((both.at("/name"), both.at("/cause") == "Refused"), (json!("slip"), is_strict));
    let limit = json!({"type": "Container", "defaultRequest": {"cpu": 2}});
    lab.create("LimitRange", "defaults", json!({"spec": {"limits": [limit]}}));
    let bare = lab.pod("bare").container(json!({"resources": null}));
    foreseen(&lab, &[&bare], Some("ExceedsQuota")).says(&["asks for 2 cpu"]);
}

#[test]
fn a_tenant_is_told_what_can_be_known_and_no_more() {
    let lab = Lab::spot();
    let tenant = lab.as_tenant();
    let lost = file(&lab, &[lab.pod("a").labels(json!({QUEUE_LABEL: "qeue"})).manifest()]);
    explained(&lab, &["-f", &lost, &tenant], Some("NoSuchQueue"))
        .says(&["tollgate.dev/queue: queue"]);
    let fine = file(&lab, &[lab.pod("a").manifest()]);
    let answer = explained(&lab, &["-f", &fine, &tenant], Some("Unseen"));
    assert_eq!((answer.code, answer.at("/runs")), (2, json!("Unknown")));
}

#[test]
fn a_pod_that_names_no_namespace_does_not_take_that_of_another() {
    let lab = Lab::spot();
    let own = merged(lab.pod("a").manifest(), json!({"metadata": {"namespace": lab.name}}));
    let output = command("explain", &["-f", &file(&lab, &[own, lab.pod("b").manifest()])]).1;
    assert!(
        output.contains(&format!("Pod {}/a ", lab.name)) && output.contains("Pod default/b "),
        "{output}"
    );
}
