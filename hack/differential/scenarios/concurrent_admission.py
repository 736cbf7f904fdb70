"""A queue that tries every flavor at once, through variants of each Workload.

There is no group here: Kueue 0.19 takes the variants of its own groups for orphans, and ends them.
"""

from ..objects import spec
from ..run import Run
from ..view import GONE, SUCCEEDED, WAITS, finished, runs_on, workload_count

MIGRATES = spec(concurrentAdmissionPolicy={"migration": {"mode": "TryPreferredFlavors"}})


def concurrent_admission(run: Run) -> None:
    run.queue({"best": 0, "spot": 0}, MIGRATES)
    run.submit("a")
    run.expect("a variant for each flavor", {"a": WAITS}, workload_count(3), cpus=0, hold=3)
    run.set_quota({"best": 1, "spot": 0})
    run.expect("admitted", {"a": runs_on("best")}, cpus={"best": 1})
    run.report("a", "Succeeded")
    run.expect("ended", {"a": SUCCEEDED}, finished("a", "Succeeded"), cpus=0)


def concurrent_migration(run: Run) -> None:
    run.queue({"best": 0, "spot": 1}, MIGRATES)
    run.submit("a")
    run.expect("second best", {"a": runs_on("spot")}, cpus={"spot": 1})
    run.set_quota({"best": 1, "spot": 1})
    run.expect("stopped", {"a": GONE}, cpus=0)
