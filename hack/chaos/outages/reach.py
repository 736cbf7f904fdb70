"""Where kube-scheduler and Kueue could put a pod, going by its spec alone."""

from sandbox.kubectl import Object

from ..referee import ADMISSION
from .truth import POOL, Node


def is_released(pod: Object) -> bool:
    is_tolerant = any(it.get("key") == ADMISSION for it in pod["spec"].get("tolerations", []))
    return is_tolerant and not pod["spec"].get("schedulingGates")


def cpu(pod: Object) -> int:
    return int(pod["spec"]["containers"][0]["resources"]["requests"]["cpu"])


def reaches(spec: Object, node: Node) -> bool:
    facts = node.labels | {"metadata.name": node.name}
    is_tolerant = all(_tolerates(spec, key, value) for key, value in node.taints.items())
    return is_tolerant and any(all(_holds(it, facts) for it in term) for term in _terms(spec))


def may_get_flavor(spec: Object, pool: str) -> bool:
    """Kueue ignores every rule on a label that the flavor lacks."""
    return any(
        all(_holds(it, {POOL: pool}) for it in term if it["key"] == POOL) for term in _terms(spec)
    )


def _tolerates(spec: Object, key: str, value: str) -> bool:
    return any(
        it.get("key", key) == key
        and (it.get("operator") == "Exists" or it.get("value", "") == value)
        for it in spec.get("tolerations", [])
    )


def _terms(spec: Object) -> list[list[Object]]:
    """The node selector and required affinity: all the rules of any one term must hold."""
    selector = [
        {"key": key, "operator": "In", "values": [value]}
        for key, value in spec.get("nodeSelector", {}).items()
    ]
    affinity = spec.get("affinity", {}).get("nodeAffinity", {})
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {})
    return [
        selector + it.get("matchExpressions", []) + it.get("matchFields", [])
        for it in required.get("nodeSelectorTerms", [{}])
    ]


def _holds(rule: Object, facts: dict[str, str]) -> bool:
    value, values = facts.get(rule["key"]), rule.get("values", [])
    return {
        "In": value in values,
        "NotIn": value not in values,
        "Exists": value is not None,
        "DoesNotExist": value is None,
    }[rule["operator"]]
