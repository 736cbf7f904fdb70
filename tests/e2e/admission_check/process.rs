//! Kills, second replicas, and the install that has nothing but the check.

use kube::api::Patch;

use super::*;
use crate::lab::controller::*;

needs!(OwnController);

const STAND_IN_CRD: &str = "-f tests/e2e/admission_check/stand_in_crd.yaml";

fn may(what: &str) -> bool {
    kubectl(&format!("auth can-i {what} --as=system:serviceaccount:tollgate-system:tollgate"))
        .is_some()
}

/// Tollgate with the flag and the ClusterRole of config/admission-check. A forbidden request fails the run.
struct CheckOnly {
    controller: Option<Controller>,
    usual_rules: String,
}

impl CheckOnly {
    fn start() -> Self {
        let usual_rules = kubectl("get clusterrole tollgate -o jsonpath={.rules}").unwrap();
        let shipped = std::fs::read_to_string("config/admission-check/rbac.yaml").unwrap();
        Self::grant(
            &serde_saphyr::from_str_multiple::<Value, Vec<_>>(&shipped).unwrap()[0]["rules"]
                .to_string(),
        );
        until("the smaller role", || !may("get pods"));
        assert!(!["create", "patch", "delete"].iter().any(|verb| may(&format!("{verb} pods"))));
        Self { controller: Some(Controller::for_the_check_alone()), usual_rules }
    }

    fn grant(rules: &str) {
        kubectl(&format!(r#"patch clusterrole tollgate --type=merge -p {{"rules":{rules}}}"#))
            .unwrap();
    }
}

impl Drop for CheckOnly {
    fn drop(&mut self) {
        self.controller.take().unwrap().terminate();
        Self::grant(&self.usual_rules);
        until("the usual role", || may("get pods"));
    }
}

/// Later tests would otherwise read the settings of a [`CheckOnly`] from the Lease.
fn publish_usual_settings() {
    let controller = Controller::start(&[]);
    controller.shows("tollgate_leader 1");
    controller.terminate();
}

fn finding(diagnosis: &Value, check: &str) -> Option<Value> {
    items(&diagnosis["findings"]).iter().find(|it| it["check"] == check).cloned()
}

#[test]
fn the_check_alone_needs_no_access_to_pods_and_doctor_knows_it() {
    needs!(RealKueue, Cli);
    let lab = checked(json!({}));
    let fault = format!("AdmissionCheck {} is not Active", lab.own("images"));
    let is_inactive = |it: &Value| it.to_string().contains(&fault);
    assert_eq!(lab.ask(&["doctor"], is_inactive).code, 1);

    let controller = CheckOnly::start();
    assert_eq!(Job::built_for(&lab, "a", &["arm64"]).node(), "regular");
    let held = Job::built_for(&lab, "b", &["s390x"]);
    held.is_held("s390x");
    let answer = lab.ask(&["doctor"], |it| !is_inactive(it));
    assert_eq!(finding(answer.json(), "RBAC").unwrap()["severity"], "Ok");
    assert_eq!(finding(answer.json(), "AdmissionTaint"), None);

    // After an uninstall, the printed command is all that a held job needs.
    drop(controller);
    lab.change_queue(json!({"admissionChecksStrategy": null}));
    let answer = lab.ask(&["doctor"], |it| it.to_string().contains("is not running to lift"));
    let mut findings = items(&answer.json()["findings"]).iter();
    answer::apply(&findings.find(|it| text(&it["summary"]).contains("to lift")).unwrap()["fixes"]);
    assert_eq!(held.node(), "spot");
    publish_usual_settings();
}

#[test]
fn the_check_works_with_the_test_as_its_admitter() {
    needs!(EmbeddedAdmitter, WholeCluster, LocalProcess);
    struct Installed;
    impl Drop for Installed {
        fn drop(&mut self) {
            kubectl(&format!("delete {STAND_IN_CRD}")).unwrap();
            until("the kind to go", || {
                !kubectl("get --raw /apis/kueue.x-k8s.io/v1beta2")
                    .unwrap()
                    .contains("admissionchecks")
            });
            publish_usual_settings();
        }
    }
    kubectl(&format!("create {STAND_IN_CRD}")).unwrap();
    let _crd = Installed;
    kubectl(&format!("wait --for=condition=Established {STAND_IN_CRD}")).unwrap();
    let (lab, _controller) = (checked(json!({})), CheckOnly::start());
    until("the check to be Active", || {
        is(&lab.all("AdmissionCheck").get(&lab.own("images")).unwrap(), "Active")
    });

    let set_status = |name, status| {
        lab.all("Workload").patch_status(name, Patch::Merge(json!({"status": status}))).unwrap()
    };
    let checks = json!([{"name": lab.own("images"), "state": "Pending", "message": ""}]);
    let [steered, held] = [("steered", "arm64"), ("held", "s390x")].map(|(name, architecture)| {
        let job = Job::bare(&lab, name, &[architecture]);
        set_status(name, json!({"admissionChecks": checks}));
        job
    });
    held.is_held("linux/s390x");
    held.event("IncompatibleImage");
    let workload = steered.workload_that("is steered", is_steered);
    assert!(
        workload["spec"]["podSets"][0]["template"]["spec"]["affinity"]
            .to_string()
            .contains("regular")
    );

    lab.node("z", "s390x", "", &[("tier", "regular")]);
    held.workload_that("is active again", |it| it["spec"]["active"] == true);
    let assignment = json!({"name": "s390x", "count": 1, "flavors": {"cpu": lab.own("regular")}});
    set_status(
        "held",
        json!({"admission": {"clusterQueue": lab.own("queue"), "podSetAssignments": [assignment]}}),
    );
    let passed = held.workload_that("has passed", |it| held.check(it)["state"] == "Ready");
    assert_eq!(
        held.check(&passed)["podSetUpdates"][0]["nodeSelector"],
        json!({ARCHITECTURE: "s390x"})
    );
}

#[test]
fn every_job_ends_up_right_through_kills_and_beside_a_second_replica() {
    needs!(RealKueue, LocalProcess);
    let lab = unqueued();
    let quota = json!({"resourceGroups": [lab.group("cpu", 20, &["spot", "regular"])]});
    lab.queue(&[], merged(with_checks(&lab, &["images"]), quota));
    Controller::spawn(&[NO_LEASE]).kill_at(&lab.own("images"));
    let mut jobs = Vec::new();
    for (round, word) in
        ["edited for the check", "answered the check", "edited for the check"].iter().enumerate()
    {
        for architecture in ["amd64", "arm64", "s390x"] {
            let job = Job::built_for(&lab, &format!("{architecture}-{round}"), &[architecture]);
            // With Tollgate down, a job waits.
            job.workload_that("has quota", |it| is(it, "QuotaReserved"));
            assert!(job.pods().is_empty());
            jobs.push((architecture, job));
        }
        Controller::spawn(&[NO_LEASE]).kill_at(word);
    }
    let _replicas = [Controller::start(&[NO_LEASE]), Controller::start(&[NO_LEASE])];
    jobs.extend(["arm64", "s390x"].map(|it| (it, Job::built_for(&lab, it, &[it]))));
    for (architecture, job) in &jobs {
        match *architecture {
            "amd64" => assert_eq!(job.node(), "spot"),
            "arm64" => assert_eq!(job.node(), "regular"),
            _ => drop(job.is_held("s390x")),
        }
    }
    assert_eq!(lab.all("Pod").list().len(), 7);
}

#[test]
fn a_hold_outlasts_a_restart_without_the_registry_but_not_a_push_or_the_check() {
    needs!(RealKueue);
    let lab = checked(json!({}));
    let first = Controller::start(&[NO_LEASE]);
    let pushed =
        Job::create(&lab, "pushed", lab.pod("a").image(&registry::push(&lab.name, &["s390x"])));
    let other = Job::built_for(&lab, "other", &["ppc64le"]);
    let held = [pushed.is_held("s390x"), other.is_held("ppc64le")];
    first.shows(r#"tollgate_check_held_workloads{reason="IncompatibleImage"} 2"#);
    drop(first);

    let blind = Controller::without_the_registry();
    blind.shows(r#"tollgate_check_held_workloads{reason="IncompatibleImage"} 2"#);
    throughout("both are held", || {
        [&pushed, &other].iter().zip(&held).all(|(job, it)| job.workload()["spec"] == it["spec"])
    });
    drop(blind);

    let second = Controller::start(&[NO_LEASE, "--image-recheck=1s"]);
    registry::push(&lab.name, &["arm64"]);
    assert_eq!(pushed.node(), "regular");
    drop(second);

    lab.change_queue(json!({"admissionChecksStrategy": null}));
    lab.all("AdmissionCheck").delete(&lab.own("images"), Default::default());
    until("the check to go", || lab.all("AdmissionCheck").get(&lab.own("images")).is_none());
    let _third = Controller::start(&[NO_LEASE]);
    assert_eq!(other.node(), "spot");
}

#[test]
fn a_private_image_is_read_with_the_secret_of_the_pod_set_or_of_its_service_account() {
    needs!(RealKueue, PrivateRegistry);
    const PULL_SECRETS: &str = "-k config/components/pull-secrets";
    let (lab, host) = (checked(json!({})), setting("BASIC_REGISTRY"));
    let private = image(&lab, &["amd64", "arm64"]).replace(registry::address(), &host);
    let config = json!({"auths": {&host: {"username": "tenant", "password": "s3cret"}}});
    let secret = json!({"type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": config.to_string()}});
    lab.create("Secret", "login", secret);
    kubectl(&format!("apply {PULL_SECRETS}")).unwrap();
    until("the grant", || may("get secrets"));
    let trust =
        [format!("--allowed-registry={host}"), format!("--registry-ca={}", setting("REGISTRY_CA"))];
    let _controller = Controller::start(&[
        NO_LEASE,
        &trust[0],
        &trust[1],
        "--on-unknown=hold",
        "--image-recheck=1s",
    ]);

    let secrets = json!({"imagePullSecrets": [{"name": "login"}]});
    let own = Job::create(&lab, "own", lab.pod("a").image(&private).spec(secrets.clone()));
    assert_eq!(own.node(), "spot");
    let inherited = Job::create(&lab, "inherited", lab.pod("a").image(&private));
    inherited.is_held("401");
    lab.all("ServiceAccount").merge("default", secrets);
    assert_eq!(inherited.node(), "regular");
    kubectl(&format!("delete {PULL_SECRETS}")).unwrap();
}
