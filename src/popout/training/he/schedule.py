"""How He et al.'s networks are trained. params.yaml holds the presets."""

from dataclasses import dataclass
from typing import Literal

from popout.errors import InputError


@dataclass(frozen=True)
class Schedule:
    side: int  # of the networks' inputs, in pixels
    layers: int  # of ResNet-18's four
    batch: int
    optimiser: Literal["sgd", "adamw"]
    steps: tuple[int, int]  # of stages 1 and 2
    learning_rates: tuple[float, float]
    positive_share: float
    balanced: bool  # whether classes are drawn equally often, rather than objects
    shared_exemplars: bool  # whether the queries of a batch that ask for one class share a set
    naming: float  # the weight of a second loss, for naming the query's and the exemplars' classes

    def __post_init__(self) -> None:
        if self.side < 16 or self.batch < 2 or not 1 <= self.layers <= 4:
            raise InputError("side must be 16 or more, batch 2 or more, and layers from 1 to 4")
        if min(*self.steps, *self.learning_rates, self.naming) < 0 or not 0 < self.positive_share < 1:
            raise InputError("steps, learning_rates and naming can't be negative; positive_share lies between 0 and 1")
