"""Random ClusterQueues and Cohorts."""

import random

from sandbox.kubectl import Object

# The resources and the flavors of each resource group.
Groups = list[tuple[list[str], list[str]]]


def resource_group(
    dice: random.Random, names: list[str], flavors: list[str], lends: bool
) -> Object:
    def quota(name: str) -> Object:
        nominal = dice.choice([0, 1, 2, 2, 3, 4, 4, 6])
        quota: Object = {"name": name, "nominalQuota": nominal}
        if lends and dice.random() < 0.25:
            quota["borrowingLimit"] = dice.randint(0, 4)
        if lends and dice.random() < 0.25:
            quota["lendingLimit"] = dice.randint(0, nominal)
        return quota

    each = [{"name": it, "resources": [quota(name) for name in names]} for it in flavors]
    return {"coveredResources": names, "flavors": each}


def cluster_queue(dice: random.Random, groups: Groups) -> Object:
    in_cohort = dice.random() < 0.9
    preemption: Object = {
        "withinClusterQueue": dice.choice(
            ["Never", "LowerPriority", "LowerPriority", "LowerOrNewerEqualPriority"]
        ),
        "reclaimWithinCohort": dice.choice(["Never", "LowerPriority", "Any", "Any"]),
    }
    if preemption["reclaimWithinCohort"] != "Never" and dice.random() < 0.4:
        preemption["borrowWithinCohort"] = {"policy": "LowerPriority"}
        if dice.random() < 0.5:
            preemption["borrowWithinCohort"]["maxPriorityThreshold"] = dice.randint(0, 2)
    fungibility = {
        "whenCanBorrow": dice.choice(["MayStopSearch", "TryNextFlavor"]),
        "whenCanPreempt": dice.choice(["MayStopSearch", "TryNextFlavor"]),
    }
    if "MayStopSearch" not in fungibility.values():
        fungibility["preference"] = dice.choice(
            ["BorrowingOverPreemption", "PreemptionOverBorrowing"]
        )
    spec = {
        "queueingStrategy": "StrictFIFO" if dice.random() < 0.2 else "BestEffortFIFO",
        "preemption": preemption,
        "flavorFungibility": fungibility,
        "resourceGroups": [
            resource_group(dice, names, dice.sample(flavors, len(flavors)), in_cohort)
            for names, flavors in groups
        ],
    }
    return spec | ({"cohortName": "all"} if in_cohort else {})


def cohort_tree(dice: random.Random, groups: Groups, count: int) -> dict[str, Object]:
    """Specs by name. The root is `all`, and no cohort is more than two levels below it."""
    depths, cohorts = {"all": 0}, {}
    for name in ["all", *(f"c{number}" for number in range(1, count))]:
        spec: Object = {}
        if name != "all":
            spec["parentName"] = dice.choice([it for it in depths if depths[it] < 2])
            depths[name] = depths[spec["parentName"]] + 1
        if dice.random() < 0.6:
            spec["resourceGroups"] = [
                resource_group(dice, names, flavors, name != "all") for names, flavors in groups
            ]
        # A cohort needs no object.
        if spec:
            cohorts[name] = spec
    return cohorts
