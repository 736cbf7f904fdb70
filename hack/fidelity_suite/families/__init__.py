"""The families of scenarios, by name."""

from ..scenario import Scenario
from .flat import Flat
from .topology import Topology
from .transformations import Transformations
from .trees import Trees
from .usage import Usage
from .weights import Weights

FAMILIES: dict[str, type[Scenario]] = {
    "flat": Flat,
    "topology": Topology,
    "transformations": Transformations,
    "trees": Trees,
    "usage": Usage,
    "weights": Weights,
}
