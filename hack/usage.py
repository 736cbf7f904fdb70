#!/usr/bin/env python3
"""Checks `tollgate usage` and the dashboard against a real Prometheus, with two changes of leader.

A standby takes over from a leader that is killed, and is then killed and restarted with no standby.
It uses the Kueue of KUEUE_BINARY and KUEUE_SOURCE, and else the embedded admitter.
"""

import argparse
import csv
import json
import subprocess
import time
import urllib.parse
import urllib.request
from collections import Counter
from pathlib import Path

from benchmark import objects
from benchmark.load import Sightings, pods
from benchmark.stage import EMBEDDED_GATE, GATE, Programs, Stage, staged
from benchmark.timed_pods import Kubelet, path_of, sleeping
from sandbox import ROOT, SandboxError, builds, tools
from sandbox.controller import Replica
from sandbox.kubectl import Object
from sandbox.kueue import Kueue
from sandbox.processes import free_port, run_script
from sandbox.registry import answers

TEAMS = "red", "blue"
SCRAPE_SECONDS = 2
TOLERANCE = 0.01
FIRST_USAGE_PANEL = 14


def require(holds: object, what: str) -> None:
    if not holds:
        raise SandboxError(what)


def start_prometheus(stage: Stage, replicas: list[Replica]) -> str:
    """Its targets have a label `namespace`, as in a cluster, so ours is renamed."""
    state, address = stage.servers.state, f"127.0.0.1:{free_port()}"
    targets = {"targets": [it.metrics for it in replicas], "labels": {"namespace": "monitored"}}
    config = {
        "global": {"scrape_interval": f"{SCRAPE_SECONDS}s"},
        "scrape_configs": [{"job_name": "tollgate", "static_configs": [targets]}],
    }
    (state / "prometheus.json").write_text(json.dumps(config))
    stage.servers.start(
        "prometheus",
        tools.program("prometheus"),
        f"--config.file={state}/prometheus.json",
        f"--storage.tsdb.path={state}/prometheus",
        f"--web.listen-address={address}",
    )
    url = f"http://{address}"
    stage.servers.wait_for("Prometheus", lambda: answers(f"{url}/-/ready"))
    stage.servers.wait_for("its first scrape", lambda: query(url, "tollgate_leader == 1"))
    return url


def query(url: str, expression: str) -> list[Object]:
    address = f"{url}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
    with urllib.request.urlopen(address, timeout=30) as reply:
        result: list[Object] = json.load(reply)["data"]["result"]
    return result


def play(stage: Stage, kubelet: Kubelet, standby: Replica) -> None:
    def submit(team: str, name: str, cpus: int, seconds: float, priority: str = "") -> None:
        pod = sleeping(stage.pod(name, team), cpus, seconds)
        pod["spec"]["priorityClassName"] = priority
        stage.load.call("POST", pods(team), pod)

    def run_of(name: str) -> Object | None:
        return next(
            (it.pod for it in [*kubelet.runs.values()] if path_of(it.pod).endswith(name)), None
        )

    def has_ended(name: str) -> bool:
        return any(it.ended and path_of(it.pod).endswith(name) for it in [*kubelet.runs.values()])

    wait_for = stage.servers.wait_for
    submit("red", "long", 4, 75)
    submit("red", "gone-with-no-leader", 2, 14)
    submit("blue", "victim", 8, 600)
    wait_for("the pods to start", lambda: len(kubelet.runs) == 3)
    time.sleep(7)
    stage.servers.stop("first")
    wait_for("a pod to end with no leader", lambda: has_ended("gone-with-no-leader"))
    stage.kubectl("delete", "pod", "-n", "red", "gone-with-no-leader")
    wait_for("the standby to lead", standby.leads)
    submit("red", "done-with-no-replica", 1, 24)
    time.sleep(15)
    submit("blue", "urgent", 8, 36, "high")
    wait_for("the preemptor to start", lambda: run_of("urgent"))
    time.sleep(2 * SCRAPE_SECONDS)
    stage.servers.stop("second")
    wait_for("a pod to end with no replica", lambda: has_ended("done-with-no-replica"))
    stage.servers.start_again("second")
    wait_for("all to end", lambda: all(it.ended for it in [*kubelet.runs.values()]))
    wait_for("it to lead again", lambda: standby.is_ready() and standby.leads())
    time.sleep(3 * SCRAPE_SECONDS)


def check_hours(tollgate: Path, url: str, kubelet: Kubelet, releases: Sightings) -> None:
    def usage(form: str, *flags: str) -> str:
        command = [str(tollgate), "usage", "--since=7d", f"--prometheus={url}", f"-o{form}", *flags]
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL)

    known: dict[tuple[str, str], float] = {}
    for run in kubelet.runs.values():
        assert run.ended
        cpus = int(run.pod["spec"]["containers"][0]["resources"]["requests"]["cpu"])
        for field in ["hours", "preemptedHours"][: 1 + run.was_deleted]:
            key = run.pod["metadata"]["namespace"], field
            released = releases.times[run.pod["metadata"]["name"]]
            known[key] = known.get(key, 0) + cpus * (run.ended - released) / 3600
    print(usage("text"))
    rows = json.loads(usage("json"))["rows"]
    require(len(rows) == 2 * len(TEAMS), f"expected CPU and memory for each team: {rows}")
    selected = json.loads(usage("json", "-l", "resource=cpu"))["rows"]
    require(len(selected) == len(TEAMS), f"expected only CPU: {selected}")
    # Each pod has as many GiB as CPUs.
    for row in rows:
        for field in "hours", "preemptedHours":
            wanted, what = known.get((row["namespace"], field), 0), f"{row['namespace']} {field}"
            require(abs(row[field] - wanted) <= wanted * TOLERANCE, f"{what}: {row}, not {wanted}")
            if wanted and row["resource"] == "cpu":
                print(f"{what}: {row[field] / wanted - 1:+.2%} from the known run")
    table = [f"{float(it['hours']):.4f}" for it in csv.DictReader(usage("csv").splitlines())]
    require(table == [f"{round(it['hours'], 6):.4f}" for it in rows], f"the CSV differs: {table}")


def check_logs(stage: Stage, kubelet: Kubelet) -> None:
    logs = [(stage.servers.state / f"{it}.log").read_text() for it in ("first", "second")]
    lines = [json.loads(it) for it in "".join(logs).splitlines()]
    ended = [it for it in lines if it["message"] == "ended"]
    require(Counter(it["uid"] for it in ended) == Counter([*kubelet.runs]), f"ends: {ended}")
    for line in ended:
        run = kubelet.runs[line["uid"]]
        assert run.ended
        outcome = "Preempted" if run.was_deleted else "Succeeded"
        require((line["outcome"], line["flavors"]) == (outcome, "spot"), str(line))
        require(abs(line["run_seconds"] - (run.ended - run.started)) < 3, str(line))


def check_dashboard(url: str) -> None:
    panels = json.loads((ROOT / "config/monitoring/dashboard.json").read_text())["panels"]
    for panel in (it for it in panels if it["id"] >= FIRST_USAGE_PANEL):
        for target in panel["targets"]:
            expression = target["expr"].replace("$__rate_interval", "1h").replace("$__range", "1h")
            result = query(url, expression.replace("$resource", "cpu"))
            require(any(float(it["value"][1]) > 0 for it in result), f"{panel['title']}: {result}")
            teams = {it["metric"].get("namespace") for it in result}
            require(teams <= {*TEAMS, None}, f"{panel['title']} has the teams {teams}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    builds.add_options(parser)
    kueue = Kueue.from_environment()
    programs = Programs(builds.chosen(parser.parse_args()), kueue)
    with staged(GATE if kueue else EMBEDDED_GATE, programs, "usage") as stage:
        assert stage.controller
        stage.add_nodes(2)
        stage.kubectl("create", "priorityclass", "high", "--value=100")
        for team in TEAMS:
            stage.kubectl("create", "namespace", team)
            stage.kubectl.apply(objects.flavor(), *objects.queue(team, team, 80))
        stage.controller.command.append("--log-format=json")
        first = stage.controller.start("first")
        stage.servers.wait_for("a leader", first.leads)
        second = stage.controller.start("second")
        url, kubelet = start_prometheus(stage, [first, second]), Kubelet(stage.load.client)
        releases = Sightings.of_releases(stage.load, "/api/v1/pods")
        play(stage, kubelet, second)
        check_hours(programs.tollgate, url, kubelet, releases)
        check_logs(stage, kubelet)
        check_dashboard(url)
    print("The hours, the log lines and the dashboard's queries are right.")
    return 0


if __name__ == "__main__":
    run_script(main)
