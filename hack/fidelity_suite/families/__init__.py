"""The families of scenarios, by name."""

from ..scenario import Scenario
from .flat import Flat
from .transformations import Transformations
from .trees import Trees
from .usage import Usage
from .weights import Weights

FAMILIES: dict[str, type[Scenario]] = {
    "flat": Flat,
    "transformations": Transformations,
    "trees": Trees,
    "usage": Usage,
    "weights": Weights,
}
