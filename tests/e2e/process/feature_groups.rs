//! `--mirror-specs`, with the RBAC of config/components/feature-groups.

use super::*;
use crate::lab::registry::{needing, push, push_needing};

needs!(WholeCluster);

#[test]
fn a_spec_has_a_group_for_as_long_as_a_pod_uses_it() {
    kubectl("apply -f config/components/feature-groups/rbac.yaml").unwrap();
    let may =
        "auth can-i list nodefeaturegroups -A --as=system:serviceaccount:tollgate-system:tollgate";
    eventually("the role to take effect", || kubectl(may));
    let lab = Lab::spot();
    lab.publish("spot", "rdma");
    let groups = Objects::new("NodeFeatureGroup", NFD, "");
    let foreign = lab.own("foreign");
    lab.create_in(NFD, "NodeFeatureGroup", &foreign, json!({"spec": {"featureGroupRules": []}}));
    let plain = push(&lab.own("plain"), &["amd64"]);
    let spec = json!({
        "metadata": {"labels": {"tollgate.dev/compatibility-spec": ""}},
        "data": {"images": plain, "spec.yaml": needing("vfio")},
    });
    lab.create_in("tollgate-system", "ConfigMap", &lab.own("spec"), spec);
    let modules = || {
        let module = |group: &Value| {
            let tests =
                &group["spec"]["featureGroupRules"][0]["matchFeatures"][0]["matchExpressions"];
            tests.as_object()?.keys().next().cloned()
        };
        groups.list().iter().filter_map(module).collect::<Vec<_>>()
    };

    let controller = Controller::start(&[NO_LEASE, "--mirror-specs", "--image-recheck=1s"]);
    let image = push_needing(&lab.name, "rdma");
    let [first, second] = ["a", "b"].map(|name| lab.pod(name).cpu("1m").image(&image).placed());
    until("the artifact's group", || modules() == ["rdma"]);
    let unqueued =
        lab.pod("c").labels(json!({})).image(&plain).scheduled_by("custom-scheduler").create();
    until("the ConfigMap's group", || modules() == ["rdma", "vfio"]);

    let before = groups.list();
    drop(controller);
    first.remove();
    let _controller = Controller::start(&[NO_LEASE, "--mirror-specs", "--image-recheck=1s"]);
    throughout("the groups stay as they are", || groups.list() == before);
    second.report("Succeeded", false);
    until("one to go", || modules() == ["vfio"]);
    unqueued.remove();
    until("the other to go", || modules().is_empty());
    assert!(groups.get(&foreign).is_some());
}
