//! What tests need of a cluster. hack/e2e.py skips a test unless all its needs are met.

use std::sync::LazyLock;

use crate::lab::*;

/// Declares the needs of the test that it is written in. Outside a test, it declares them for every
/// test in that module and its submodules.
///
/// For example: `needs!(Kubernetes(1, 27), RealKueue);`
macro_rules! needs {
    ($($need:ident $(($($argument:expr),+))?),+ $(,)?) => {
        const _: () = {
            fn marker() {}
            inventory::submit! {
                $crate::needs::Declaration {
                    marker_path: || std::any::type_name_of_val(&marker),
                    needs: &[$($crate::needs::Need::$need $(($($argument),+))?),+],
                }
            }
        };
    };
}

#[derive(Clone, Copy)]
pub enum Need {
    /// This version or a later one.
    Kubernetes(u32, u32),
    /// A feature gate that is turned on in the API server.
    FeatureGate(&'static str),
    /// Version v1beta2 of Kueue's API, from either admitter.
    V1beta2,
    RealKueue,
    /// The `resources` settings and the stand-in autoscaler of hack/sandbox/kueue.py.
    KueueSettings,
    /// This run started Kueue, so the test may stop it for a while.
    OwnKueue,
    PodIntegration,
    NoPodIntegration,
    EmbeddedAdmitter,
    /// The test plays the admitter. A run with `--crds` has only such tests.
    NoAdmitter,
    Nfd,
    /// A registry that the test can push to, and that Tollgate may read.
    Registry,
    /// The same registry behind TLS and authentication.
    PrivateRegistry,
    AuditLog,
    SecondScheduler,
    /// A `tollgate` binary for commands such as `explain`.
    Cli,
    /// The example pods could land on another test's untainted node, so the test runs first and
    /// alone.
    ExampleNodes,
    /// The NodeFeatures of hack/sandbox/stand_in_nodes.yaml.
    ExampleFeatures,
    /// The test reads or changes the whole cluster, as by removing a CRD or adding a policy.
    WholeCluster,
    /// The test starts and stops Tollgate, so it runs alone, after the shared Tollgate has stopped.
    OwnController,
    /// That Tollgate cannot be a pod: the test signals it, reads its exit code, runs two, gives it
    /// a program to run, or talks to it on loopback.
    LocalProcess,
    /// The nodes of hack/kind-cluster.yaml run containers, and can pull from the registry.
    Kubelets,
    /// The test leaves no Tollgate installed, so it runs last.
    Uninstall,
}

impl Need {
    /// Whether this run meets the need, and the words that follow "needs" if it does not.
    fn check(self) -> (bool, String) {
        let (met, what) = match self {
            Self::Kubernetes(major, minor) => {
                return (*VERSION >= (major, minor), format!("Kubernetes {major}.{minor}"));
            }
            Self::FeatureGate(name) => {
                let enabled = std::env::var("E2E_FEATURE_GATES").unwrap_or_default();
                return (
                    enabled.split(',').any(|it| it == name),
                    format!("the feature gate {name}"),
                );
            }
            Self::V1beta2 => (serves_v1beta2(), "Kueue's v1beta2 API (0.15 or later)"),
            Self::RealKueue => (!is_embedded(), "real Kueue"),
            Self::KueueSettings => (is_set("KUEUE_SETTINGS"), "Kueue with extra settings"),
            Self::OwnKueue => (is_set("KUEUE_PID") || is_set("DEPLOYED"), "a Kueue to stop"),
            Self::PodIntegration => (*KUEUE_CLAIMS_PODS, "Kueue's pod integration on"),
            Self::NoPodIntegration => (!*KUEUE_CLAIMS_PODS, "Kueue's pod integration off"),
            Self::EmbeddedAdmitter => (is_embedded(), "the embedded admitter"),
            Self::NoAdmitter => (is_set("NO_ADMITTER"), "Kueue's CRDs with no admitter (--crds)"),
            Self::Nfd => (*HAS_NFD, "NFD's CRD and namespace"),
            Self::Registry => (is_set("REGISTRY"), "a registry that Tollgate can reach"),
            Self::PrivateRegistry => (is_set("BASIC_REGISTRY"), "a private registry"),
            Self::AuditLog => (is_set("AUDIT_LOG"), "the API server's audit log"),
            Self::SecondScheduler => (is_set("SECOND_SCHEDULER"), "the second scheduler"),
            Self::Cli => (is_set("CLI"), "a local build of the command line"),
            Self::ExampleNodes => {
                (is_set("EXAMPLE_NODES"), "the nodes of hack/kind-cluster.yaml (--examples)")
            }
            Self::ExampleFeatures => (is_set("EXAMPLE_FEATURES"), "the example nodes' features"),
            Self::WholeCluster => (is_set("WHOLE_CLUSTER"), "a cluster that nothing else uses"),
            Self::OwnController => {
                (is_set("CONTROLLER") || is_set("DEPLOYED"), "a Tollgate to start and stop")
            }
            Self::LocalProcess => (is_set("CONTROLLER"), "Tollgate as a local process"),
            Self::Kubelets => (is_set("RUNNABLE"), "real kubelets (make test-e2e)"),
            Self::Uninstall => (is_set("UNINSTALL"), "a cluster to uninstall Tollgate from"),
        };
        (met, what.into())
    }

    /// The `Phase` of hack/e2e.py that the need moves a test to.
    fn phase(self) -> Option<&'static str> {
        match self {
            Self::NoAdmitter => Some("crds"),
            Self::ExampleNodes => Some("first"),
            Self::OwnController => Some("alone"),
            Self::Uninstall => Some("last"),
            _ => None,
        }
    }
}

fn is_set(name: &str) -> bool {
    std::env::var_os(format!("E2E_{name}")).is_some()
}

fn kubectl_json(arguments: &str) -> Value {
    let output = eventually(arguments, || kubectl(&format!("{arguments} --output=json")));
    serde_json::from_str(&output).unwrap()
}

static VERSION: LazyLock<(u32, u32)> = LazyLock::new(|| {
    let server = &kubectl_json("version")["serverVersion"];
    // Some providers append a plus sign.
    let number = |part| text(&server[part]).trim_end_matches('+').parse().unwrap();
    (number("major"), number("minor"))
});

static WORKLOAD_CRD: LazyLock<Value> =
    LazyLock::new(|| kubectl_json("get crd workloads.kueue.x-k8s.io"));

fn is_embedded() -> bool {
    WORKLOAD_CRD["metadata"]["labels"].get("tollgate.dev/embedded").is_some()
}

fn serves_v1beta2() -> bool {
    items(&WORKLOAD_CRD["spec"]["versions"]).iter().any(|it| it["name"] == "v1beta2")
}

static KUEUE_CLAIMS_PODS: LazyLock<bool> = LazyLock::new(|| {
    let label = "--labels=kueue.x-k8s.io/queue-name=probe";
    let pod = kubectl_json(&format!("run probe -n default --image=none {label} --dry-run=server"));
    pod["metadata"]["labels"].get("kueue.x-k8s.io/managed").is_some()
});

static HAS_NFD: LazyLock<bool> = LazyLock::new(|| {
    kubectl(&format!("get namespace/{NFD} crd/nodefeatures.nfd.k8s-sigs.io")).is_some()
});

/// One use of `needs!`.
pub struct Declaration {
    /// Gives a path such as `e2e::module::test::_::marker`. No macro names the enclosing function,
    /// but the type name of a function inside it does.
    pub marker_path: fn() -> &'static str,
    pub needs: &'static [Need],
}

inventory::collect!(Declaration);

/// Not a test. hack/e2e.py runs it first, to learn which needs the cluster meets.
#[test]
#[ignore = "hack/e2e.py runs it by name"]
fn report() {
    let mut needs = Vec::new();
    for declaration in inventory::iter::<Declaration> {
        let path = (declaration.marker_path)();
        let scope = path.strip_prefix("e2e::").unwrap().strip_suffix("::_::marker").unwrap();
        for need in declaration.needs {
            let (met, what) = need.check();
            needs.push(json!({"scope": scope, "what": what, "met": met, "phase": need.phase()}));
        }
    }
    std::fs::write(setting("NEEDS_FILE"), Value::from(needs).to_string()).unwrap();
}
