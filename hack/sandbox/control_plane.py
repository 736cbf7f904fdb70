"""etcd, kube-apiserver, kube-scheduler and kube-controller-manager, all on loopback."""

import json
import os
import secrets
import subprocess

from . import tools
from .kubectl import Kubectl, write_kubeconfig
from .processes import Servers, free_port

NEWEST = "1.34"
AUDIT_LOG = "audit.jsonl"
AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts:tollgate-system"]}],
}


KUEUE_USER = "system:serviceaccount:kueue-system:kueue-controller-manager"


def feature_gates(version: str) -> list[str]:
    """Those that the API server of this version is started with."""
    recent = int(version.split(".")[1]) >= 34
    return ["MutatingAdmissionPolicy", "DRAExtendedResource", "ImageVolume"] if recent else []


def start_api(servers: Servers, version: str, *flags: str) -> Kubectl:
    return start_apis(servers, version, ["kube-apiserver"], *flags)[0]


def start_apis(servers: Servers, version: str, names: list[str], *flags: str) -> list[Kubectl]:
    """One etcd, and an API server of each name. The first keeps the audit log."""
    state, programs = servers.state, tools.kubernetes(version)
    etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    token, kueues, key = (
        secrets.token_hex(16),
        secrets.token_hex(16),
        state / "service-accounts.key",
    )
    (state / "tokens.csv").write_text(
        f"{token},admin,admin,system:masters\n{kueues},{KUEUE_USER},kueue,system:masters\n"
    )
    (state / "audit-policy.json").write_text(json.dumps(AUDIT_POLICY))
    generate = ["ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", str(key)]
    subprocess.run([tools.program("openssl"), *generate], check=True)

    servers.start(
        "etcd",
        os.environ.get("ETCD_BINARY") or tools.program("etcd"),
        f"--data-dir={state}/etcd",
        "--unsafe-no-fsync",
        f"--listen-client-urls={etcd}",
        f"--advertise-client-urls={etcd}",
        f"--listen-peer-urls={peer}",
        f"--initial-advertise-peer-urls={peer}",
        f"--initial-cluster=default={peer}",
    )
    common = [
        f"--etcd-servers={etcd}",
        f"--cert-dir={state}/certs",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.96.0.0/24",
        f"--token-auth-file={state}/tokens.csv",
        "--authorization-mode=RBAC",
        "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
    ]
    if gates := feature_gates(version):
        common += [
            "--feature-gates=" + ",".join(f"{gate}=true" for gate in gates),
            "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
        ]
    audit = [
        f"--audit-policy-file={state}/audit-policy.json",
        f"--audit-log-path={state / AUDIT_LOG}",
        # By default it starts a new file at 100 MB, and readers would lose their place.
        "--audit-log-maxsize=10000",
    ]

    def start(name: str) -> Kubectl:
        port, is_first = free_port(), name == names[0]
        own = [f"--secure-port={port}", *(audit if is_first else [])]
        servers.start(name, programs / "kube-apiserver", *common, *own, *flags)
        cluster = {
            "server": f"https://127.0.0.1:{port}",
            "certificate-authority": f"{state}/certs/apiserver.crt",
        }
        if is_first:
            write_kubeconfig(state / "kueue.kubeconfig", cluster, kueues)
        kubeconfig = state / f"{'admin' if is_first else name}.kubeconfig"
        kubectl = Kubectl(programs / "kubectl", write_kubeconfig(kubeconfig, cluster, token))
        wait_until_ready(servers, kubectl)
        return kubectl

    return [start(name) for name in names]


def wait_until_ready(servers: Servers, kubectl: Kubectl) -> None:
    servers.wait_for("kube-apiserver", lambda: kubectl.succeeds("get", "--raw=/readyz"))


def start_controllers(servers: Servers, kubectl: Kubectl, *scheduler_flags: str) -> None:
    """Call this once the CRDs are in: the garbage collector looks for new ones only every 30 s."""
    state, programs = servers.state, kubectl.program.parent
    common = [f"--kubeconfig={kubectl.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
    servers.start("kube-scheduler", programs / "kube-scheduler", *common, *scheduler_flags)
    servers.start(
        "kube-controller-manager",
        programs / "kube-controller-manager",
        *common,
        # No kubelet sends heartbeats, so this one would mark every node unreachable.
        "--controllers=*,-nodelifecycle",
        "--use-service-account-credentials",
        "--kube-api-qps=200",
        "--kube-api-burst=400",
        f"--root-ca-file={state}/certs/apiserver.crt",
        f"--service-account-private-key-file={state}/service-accounts.key",
        f"--flex-volume-plugin-dir={state}/flex",
    )
    servers.wait_for("the default ServiceAccount", lambda: kubectl.succeeds("get", "sa", "default"))
