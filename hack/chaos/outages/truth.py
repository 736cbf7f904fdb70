"""What the suite knows because it set it up, whatever Tollgate has been able to find out."""

from dataclasses import dataclass, field

from ..referee import ADMISSION

POOL = "pool"


@dataclass(frozen=True)
class Image:
    name: str
    architecture: str
    # A kernel module that the image's attached spec asks for.
    module: str | None = None


@dataclass
class Node:
    name: str
    pool: str
    architecture: str
    module: str | None
    # The value of its admission taint.
    node_class: str
    cpu: int
    # False while it is cordoned or deleted.
    is_open: bool = True

    @property
    def labels(self) -> dict[str, str]:
        return {
            "kubernetes.io/hostname": self.name,
            "kubernetes.io/os": "linux",
            "kubernetes.io/arch": self.architecture,
            POOL: self.pool,
        }

    @property
    def taints(self) -> dict[str, str]:
        return {ADMISSION: self.node_class, POOL: self.pool}

    def runs(self, image: Image) -> bool:
        return self.architecture == image.architecture and image.module in (None, self.module)


@dataclass
class Truth:
    """Of one scenario. Pods go by name, so that a resubmitted pod is covered too."""

    # A pool is a flavor and its nodes.
    pools: list[str] = field(default_factory=list)
    fixed_pools: set[str] = field(default_factory=set)
    # Deleted nodes stay listed: their replacements are like them.
    nodes: list[Node] = field(default_factory=list)
    images: dict[str, Image] = field(default_factory=dict)
    # Pods that the scenario has deleted, or whose queue it is draining.
    asked_to_go: set[str] = field(default_factory=set)
    # Pods that may by now be released as Unknown, as documented.
    unknowable: set[str] = field(default_factory=set)

    def unfit_pools(self, pod: str) -> set[str]:
        """Those with nodes, none of which can run it."""
        fit = {it.pool for it in self.nodes if it.runs(self.images[pod])}
        return {it.pool for it in self.nodes} - fit
