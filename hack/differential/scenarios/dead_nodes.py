"""Pods on a node whose kubelet no longer answers."""

import time

from ..objects import IGNORES_SIGTERM, annotation, group, priority, spec
from ..run import Run
from ..view import GONE, RUNS, STOPPING, is_listed

# Kueue's own wait, which no setting changes.
FORCE_AFTER_SECONDS = 60
STUCK = annotation(IGNORES_SIGTERM, "true"), spec(terminationGracePeriodSeconds=1)


def safe_to_forcefully_delete(run: Run) -> None:
    run.queue(2)
    run.submit("willing", *STUCK, annotation("safe-to-forcefully-delete", "true"))
    run.submit("other", *STUCK)
    run.expect("started", {"willing other": RUNS}, cpus=2)
    lost = {"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}
    run.edit_node("main", spec(taints=[lost]))
    run.delete("willing other")
    pods, removed = {"willing": GONE, "other": STOPPING}, is_listed("willing", False)
    run.expect("removed by force", pods, removed, cpus=0, after=FORCE_AFTER_SECONDS)


def preempted_group_never_stops(run: Run) -> None:
    """Kueue sets no timer for the end of the grace period, so the pod is touched after it."""
    run.queue(2)
    run.submit("a b", group(2), priority("low"), *STUCK)
    run.expect("started", {"a b": RUNS}, cpus=2)
    run.submit("high", priority("high"))
    run.wait("the eviction", lambda: "deletionTimestamp" in run.pod("a")["metadata"])
    time.sleep(4)
    run.edit("a", annotation("example.com/touched", "true"))
    run.expect("the quota moves on", {"a b": STOPPING, "high": RUNS}, cpus=1, after=10)
