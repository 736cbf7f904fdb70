"""etcd, kube-apiserver, kube-scheduler and kube-controller-manager, all on loopback."""

import json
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


def start_api(servers: Servers, version: str) -> Kubectl:
    state, programs = servers.state, tools.kubernetes(version)
    etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    port, token, key = free_port(), secrets.token_hex(16), state / "service-accounts.key"
    (state / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    (state / "audit-policy.json").write_text(json.dumps(AUDIT_POLICY))
    generate = ["ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", str(key)]
    subprocess.run([tools.program("openssl"), *generate], check=True)

    servers.start(
        "etcd",
        tools.program("etcd"),
        f"--data-dir={state}/etcd",
        "--unsafe-no-fsync",
        f"--listen-client-urls={etcd}",
        f"--advertise-client-urls={etcd}",
        f"--listen-peer-urls={peer}",
        f"--initial-advertise-peer-urls={peer}",
        f"--initial-cluster=default={peer}",
    )
    servers.start(
        "kube-apiserver",
        programs / "kube-apiserver",
        f"--etcd-servers={etcd}",
        f"--cert-dir={state}/certs",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        f"--secure-port={port}",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.96.0.0/24",
        f"--token-auth-file={state}/tokens.csv",
        "--authorization-mode=RBAC",
        "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
        f"--audit-policy-file={state}/audit-policy.json",
        f"--audit-log-path={state / AUDIT_LOG}",
    )
    cluster = {
        "server": f"https://127.0.0.1:{port}",
        "certificate-authority": f"{state}/certs/apiserver.crt",
    }
    kubectl = Kubectl(
        programs / "kubectl", write_kubeconfig(state / "admin.kubeconfig", cluster, token)
    )
    servers.wait_for("kube-apiserver", lambda: kubectl.succeeds("get", "--raw=/readyz"))
    return kubectl


def start_controllers(servers: Servers, kubectl: Kubectl) -> None:
    """Call this once the CRDs are in: the garbage collector looks for new ones only every 30 s."""
    state, programs = servers.state, kubectl.program.parent
    common = [f"--kubeconfig={kubectl.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
    servers.start("kube-scheduler", programs / "kube-scheduler", *common)
    servers.start(
        "kube-controller-manager",
        programs / "kube-controller-manager",
        *common,
        # No kubelet sends heartbeats, so this one would mark every node unreachable.
        "--controllers=*,-nodelifecycle",
        "--kube-api-qps=200",
        "--kube-api-burst=400",
        f"--root-ca-file={state}/certs/apiserver.crt",
        f"--service-account-private-key-file={state}/service-accounts.key",
        f"--flex-volume-plugin-dir={state}/flex",
    )
    servers.wait_for("the default ServiceAccount", lambda: kubectl.succeeds("get", "sa", "default"))
