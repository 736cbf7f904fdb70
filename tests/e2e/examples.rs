//! The README's story, with the files in examples/ and the nodes of hack/kind-cluster.yaml.

use crate::lab::*;

needs!(ExampleNodes);

/// Created, never applied, so that it cannot change or remove anything that was there before.
struct Example(&'static str);

impl Example {
    fn create(file: &'static str) -> Self {
        kubectl(&format!("create -f examples/{file}")).unwrap();
        Self(file)
    }
}

impl Drop for Example {
    fn drop(&mut self) {
        kubectl(&format!("delete --ignore-not-found -f examples/{}", self.0));
    }
}

fn queue() -> &'static str {
    if *KUEUE == "v1beta2" { "queue.yaml" } else { "queue-v1beta1.yaml" }
}

#[test]
fn the_sample_group_runs_on_one_workload() {
    // Kueue lets a queue go only after its pods.
    let _created = ["pod-group.yaml", queue()].map(Example::create);
    let [driver, worker] = ["sample-driver", "sample-worker"].map(|name| {
        let pod = || Objects::new("Pod", "default", "").get(name);
        let running =
            eventually("it to run", || pod().filter(|it| it["status"]["phase"] == "Running"));
        text(&running["metadata"]["annotations"]["tollgate.dev/workload"]).to_owned()
    });
    assert!(driver == worker && driver.starts_with("group-sample-group-"), "{driver} {worker}");
}

#[test]
fn the_sample_pod_runs_on_a_spot_node_until_the_high_priority_pod_preempts_it() {
    let pods = Objects::new("Pod", "default", "");
    let tier_of = |name| {
        let pod = eventually("the pod to run", || {
            pods.get(name).filter(|it| it["status"]["phase"] == "Running")
        });
        Objects::new("Node", "", "").get(text(&pod["spec"]["nodeName"])).unwrap()["metadata"]["labels"]["tier"].take()
    };
    let _created = [queue(), "priorities.yaml", "pod.yaml"].map(Example::create);
    assert_eq!(tier_of("sample-pod"), "spot");
    let _high = Example::create("pod-highpriority.yaml");
    assert_eq!(tier_of("high-priority-pod"), "spot");
    assert_eq!(pods.get("sample-pod"), None);
}

#[test]
fn image_compatibility_applied_as_a_folder_sends_its_pod_to_the_regular_node() {
    needs!(V1beta2, ExampleFeatures);
    let _created = Example::create("image-compatibility");
    let node = eventually("a node", || {
        Objects::new("Pod", "default", "").get("ata-tools")?["spec"]["nodeName"]
            .as_str()
            .map(String::from)
    });
    let node = Objects::new("Node", "", "").get(&node).unwrap();
    assert_eq!(node["metadata"]["labels"]["tier"], "regular");
}
