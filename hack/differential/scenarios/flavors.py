"""Which flavor a pod gets."""

from sandbox.kubectl import Object

from ..objects import POOL, annotation, group, spec
from ..run import Run
from ..view import WAITS, is_queued, runs_on

RESERVED = {"key": "example.com/reserved", "value": "true", "effect": "NoSchedule"}


def _tainted(run: Run, flavor: str, taint: Object, *parts: Object) -> None:
    run.flavor(flavor, spec(nodeTaints=[taint]), *parts)
    run.node(flavor, spec(taints=[taint]), flavor=flavor)


def flavors_in_order(run: Run) -> None:
    run.queue({"spot": 1, "steady": 1})
    run.submit("a")
    run.expect("the first", {"a": runs_on("spot")}, cpus={"spot": 1})
    run.submit("b")
    both = {"a": runs_on("spot"), "b": runs_on("steady")}
    run.expect("the second", both, cpus={"spot": 1, "steady": 1})


def selector_picks_the_flavor(run: Run) -> None:
    run.queue({"spot": 4, "steady": 4})
    steady = {"key": POOL, "operator": "In", "values": [run.own("steady")]}
    terms = {"nodeSelectorTerms": [{"matchExpressions": [steady]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": terms}
    run.submit("a", spec(nodeSelector={POOL: run.own("steady")}))
    run.submit("b", spec(affinity={"nodeAffinity": required}))
    run.submit("c", spec(nodeSelector={POOL: "absent"}))
    run.expect("placed", {"a b": runs_on("steady"), "c": WAITS}, cpus={"steady": 2})


def roles_in_two_flavors(run: Run) -> None:
    run.queue({"small": 1, "large": 8})
    run.submit("driver", group(3))
    run.submit("a b", group(3), cpu=4)
    placed = {"driver": runs_on("small"), "a b": runs_on("large")}
    run.expect("placed", placed, cpus={"small": 1, "large": 8})


def flavor_adds_tolerations(run: Run) -> None:
    _tainted(run, "gpu", RESERVED, spec(tolerations=[RESERVED]))
    run.queue({"gpu": 1})
    run.submit("a")
    run.expect("placed", {"a": runs_on("gpu")}, cpus={"gpu": 1})


def toleration_added_while_waiting(run: Run) -> None:
    _tainted(run, "gpu", RESERVED)
    run.queue({"gpu": 1})
    run.submit("a")
    run.expect("shut out", {"a": WAITS}, cpus=0)
    run.edit("a", spec(tolerations=[*run.pod("a")["spec"]["tolerations"], RESERVED]))
    run.expect("let in", {"a": runs_on("gpu")}, cpus={"gpu": 1})


def opt_in_taint(run: Run) -> None:
    """The taint repeats the flavor's label, as on AKS's spot nodes."""
    taint = {"key": POOL, "value": run.own("spot"), "effect": "NoSchedule"}
    _tainted(run, "spot", taint, annotation("tollgate.dev/opt-in-taints", "true"))
    run.queue({"spot": 4, "steady": 1})
    run.submit("plain")
    run.submit("willing", spec(tolerations=[taint]))
    placed, cpus = (
        {"plain": runs_on("steady"), "willing": runs_on("spot")},
        {"spot": 1, "steady": 1},
    )
    run.expect("placed", placed, cpus=cpus)
    run.submit("late")
    run.expect("no spill", placed | {"late": WAITS}, is_queued("late"), cpus=cpus)


def requests_nothing(run: Run) -> None:
    run.queue({"only": 0})
    run.submit("a", cpu=0)
    run.expect("free", {"a": runs_on("only")}, cpus=0)
