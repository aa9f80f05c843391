"""How He et al.'s networks are trained. params.yaml holds the presets."""

from dataclasses import dataclass
from typing import Literal

from popout.errors import InputError


@dataclass(frozen=True)
class Schedule:
    """A network's size and its training settings: one preset of `paper_train`."""

    side: int  # Pixels across the networks' square inputs.
    layers: int  # How many of ResNet-18's four layers are used.
    batch: int  # Queries in one step.
    optimiser: Literal["sgd", "adamw"]
    steps: tuple[int, int]  # Steps in stages 1 and 2.
    learning_rates: tuple[float, float]  # In stages 1 and 2.
    positive_share: float  # The share of queries that show their exemplars' class.
    balanced: bool  # Whether each class is drawn equally often, rather than each object.
    shared_exemplars: bool  # Whether a batch has one set of exemplars for each class, rather than for each query.
    naming: float  # The weight of an auxiliary loss for classifying the query and the exemplars.

    def __post_init__(self) -> None:
        if self.side < 16 or self.batch < 2 or not 1 <= self.layers <= 4:
            raise InputError("side must be 16 or more, batch 2 or more, and layers from 1 to 4")
        if min(*self.steps, *self.learning_rates, self.naming) < 0 or not 0 < self.positive_share < 1:
            raise InputError("steps, learning_rates and naming can't be negative; positive_share lies between 0 and 1")
