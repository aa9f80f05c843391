"""How long and how fast each region head is trained. params.yaml holds the values."""

from dataclasses import asdict, dataclass

from popout.errors import InputError


@dataclass(frozen=True)
class RegionSchedule:
    """The amount of data, the steps and the learning rate of each head. A round's views share their exemplars."""

    box_views: int  # Views that the proposer and the box refiner learn from.
    box_round: int  # Views in one round of those.
    box_steps: int
    box_rate: float
    ranker_views: int  # Further views, which the ranker learns from.
    ranker_round: int
    ranker_steps: int
    ranker_rate: float
    positive_weight: float  # The weight of a right box against a wrong one, for the ranker and the snapper.
    snapper_views: int  # How many of the ranker's views the snapper learns from.
    snapper_steps: int
    snapper_rate: float
    mask_images: int  # Images that SAM segments for the mask head.
    mask_steps: int
    mask_rate: float

    def __post_init__(self) -> None:
        if wrong := [name for name, value in asdict(self).items() if not value > 0]:
            raise InputError(f"{' and '.join(wrong)} must be above 0")
        if self.snapper_views > self.ranker_views:
            raise InputError("snapper_views can't be more than ranker_views, since it takes some of those")
