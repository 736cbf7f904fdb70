"""Requests that Kueue excludes, transforms or ignores. The charges are recorded too."""

from sandbox.kubectl import Object

from ..queues import Groups
from ..scenario import FLAVORS, GPU, Scenario

CREDITS, COUPON = "example.com/credits", "example.com/coupon"
SMALL, LARGE = "example.com/small-slice", "example.com/large-slice"
CARDS, CORES = "example.com/cards", "example.com/cores-per-card"
NETWORK = "network.example.com/port"

TRANSFORMATIONS = [
    {"input": "cpu", "strategy": "Retain", "outputs": {CREDITS: "400m"}},
    {"input": GPU, "strategy": "Retain", "outputs": {CREDITS: 1}},
    {"input": SMALL, "strategy": "Replace", "outputs": {GPU: "500m", CREDITS: "250m"}},
    {"input": LARGE, "strategy": "Replace", "outputs": {GPU: 2, "cpu": "250m"}},
    {"input": COUPON, "strategy": "Replace", "outputs": {CREDITS: -1}},
    {"input": CARDS, "strategy": "Replace"},
    {"input": CORES, "strategy": "Replace", "multiplyBy": CARDS, "outputs": {GPU: "300m"}},
]
# Kueue refuses the two together.
LENIENCE: list[Object] = [
    {"excludeResourcePrefixes": ["network.example.com", "ephemeral"]},
    {"quotaCheckStrategy": "IgnoreUndeclared"},
]


class Transformations(Scenario):
    @staticmethod
    def configuration(seed: int) -> Object:
        return {"resources": {"transformations": TRANSFORMATIONS} | LENIENCE[seed % 2]}

    def resource_groups(self) -> Groups:
        dice = self.dice
        flavors = FLAVORS[: dice.choice([1, 2, 2, 3])]
        layouts: list[Groups] = [
            [(["cpu", CREDITS, GPU], flavors)],
            [(["cpu", CREDITS, GPU, "pods"], flavors)],
            [(["cpu", CREDITS], flavors)],
            [(["cpu", GPU], flavors), ([CREDITS], FLAVORS[3:4])],
        ]
        return dice.choice(layouts)

    def pod_set(self) -> Object:
        dice = self.dice
        requests: Object = {"cpu": dice.choice(["500m", 1, 1, 2, 3])}
        chances = {GPU: 0.15, SMALL: 0.25, LARGE: 0.1, COUPON: 0.2, CARDS: 0.2, CORES: 0.25}
        for name, chance in (chances | {NETWORK: 0.3, "ephemeral-storage": 0.2}).items():
            if dice.random() < chance:
                requests[name] = dice.choice([1, 1, 2, 3])
        return {"count": dice.choice([1, 1, 1, 1, 2]), "requests": requests}

    def observations(self, assigned: list[Object]) -> Object:
        charged = [it.get("resourceUsage", {}) for it in assigned]
        return super().observations(assigned) | {"charged": charged}
