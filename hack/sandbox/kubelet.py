"""kubelet.py KUBECONFIG NODE...: reports for nodes that run nothing.

A pod bound to one of them becomes Running and Ready, and a deleted one goes away.
"""

import contextlib
import json
import ssl
import sys
import time
import urllib.error
import urllib.request
from http.client import HTTPResponse
from pathlib import Path
from typing import Any


def main(kubeconfig: str, *nodes: str) -> None:
    config = json.loads(Path(kubeconfig).read_text())
    cluster = config["clusters"][0]["cluster"]
    trust = ssl.create_default_context(cafile=cluster["certificate-authority"])
    token = config["users"][0]["user"]["token"]

    def call(method: str, path: str, body: object = None) -> HTTPResponse:
        kind = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {token}", "Content-Type": kind}
        data = json.dumps(body).encode() if body else None
        request = urllib.request.Request(
            f"{cluster['server']}/api/v1/{path}", data, headers, method=method
        )
        response: HTTPResponse = urllib.request.urlopen(request, context=trust)
        return response

    def tend(pod: dict[str, Any]) -> None:
        metadata = pod["metadata"]
        path, same = (
            f"namespaces/{metadata['namespace']}/pods/{metadata['name']}",
            {"uid": metadata["uid"]},
        )
        if "deletionTimestamp" in metadata:
            call("DELETE", path, {"gracePeriodSeconds": 0, "preconditions": same}).close()
        elif pod["status"]["phase"] == "Pending":
            containers = [
                {"name": it["name"], "image": it["image"], "ready": True, "state": {"running": {}}}
                for it in pod["spec"]["containers"]
            ]
            ready = [{"type": "Ready", "status": "True"}]
            status = {
                "phase": "Running",
                "conditions": ready,
                "containerStatuses": containers,
                # JupyterHub waits for an address. This one leads to no other host.
                "podIP": "127.0.0.1",
            }
            call("PATCH", f"{path}/status", {"metadata": same, "status": status}).close()

    # Each watch starts with every pod, and the API server ends it now and then.
    while True:
        for line in call("GET", "pods?watch=true&resourceVersion=0&fieldSelector=spec.nodeName!="):
            event = json.loads(line)
            if (
                event["type"] in ("ADDED", "MODIFIED")
                and event["object"]["spec"]["nodeName"] in nodes
            ):
                with contextlib.suppress(urllib.error.HTTPError):
                    tend(event["object"])
        time.sleep(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
