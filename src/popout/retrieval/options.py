"""The options of `search`, and the numbers that decide its answers. It imports quickly, for the command line."""

from dataclasses import dataclass
from numbers import Integral

from popout.errors import InputError
from popout.io.options import check_options
from popout.io.sampling import parse_every

TOP, SMALLEST, EVERY = 20, 64, "1s"  # The defaults of these options.
MIN_SMALLEST = 8  # Pixels. More zoom would show only blur.
MIN_CHECKS, CHECKS_PER_HIT = 24, 1.2  # By default the model checks the larger of these two numbers of candidates.


@dataclass(frozen=True)
class RegionConfig:
    """How an image becomes regions. A store keeps the regions of each configuration apart."""

    smallest: int = SMALLEST  # Side in pixels of the smallest object that tiles must show.
    object_cells: float = 1.5  # Cells across such an object in a tile.
    small_share: float = 0.055  # An image gets tiles if that object's side is under this share of its own.
    level_ratio: float = 4  # Factor between the zooms of the levels of tiles.
    regions: int = 24  # Regions of one view.
    centring_share: float = 0.6  # Share of the view's mean patch that is subtracted before patches are clustered.
    attention_power: float = 0.25  # Exponent on the encoder's attention, which draws the clusters' seeds to objects.
    rounds: int = 2  # Rounds of k-means.
    sharpness: float = 5  # Inverse temperature with which a region favours the patches that are typical of it.


@dataclass(frozen=True)
class RankingConfig:
    """How candidates are chosen and ranked."""

    negative_share: float = 0.3  # Share of the counter-examples' mean that is subtracted from the query's vector.
    compared_score: float = 0.2  # Only a box that scores this much may be compared with the exemplars as a crop.
    same_cosine: float = 0.4  # An object whose crop is nearer than this to an exemplar's may be the very same one.
    same_weight: float = 25  # Logits that a hit gains for each unit of cosine beyond that.
    part_share: float = 0.7  # A tile's box is only a part if this share of it lies in a larger box from another view.


def check_search_options(top: object, threshold: object, checks: object, smallest: object, every: object) -> None:
    """Raise `InputError` unless the options of `search` are valid. `checks` and `every` may be None."""
    check_options(threshold, top)
    parse_every(EVERY if every is None else every)
    assert isinstance(top, Integral)
    if checks is not None and (not isinstance(checks, Integral) or int(checks) < int(top)):
        raise InputError(f"checks must be a whole number that is at least top, {top}, not {checks!r}")
    if not isinstance(smallest, Integral) or int(smallest) < MIN_SMALLEST:
        raise InputError(f"smallest must be a whole number of pixels, {MIN_SMALLEST} or more, not {smallest!r}")
