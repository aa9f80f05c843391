"""What a job costs, and stopping one that costs too much or whose client has gone.

The unit is a view: one pass of the encoder and the heads over an image or a tile of it.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from popout.config import TilingConfig
from popout.inference.top_down.view_plan import expected_side
from popout.serving.capacity import BUDGET, HANDED_BACK
from popout.serving.replies import COST, GONE, Refusal, Reply
from popout.serving.validation import Job
from popout.structures.concept import Concept, Context
from popout.structures.tiles import plan_levels

# How many of each take about as long as a view.
PIXELS, CONCEPTS, CROPS, MASKS = 8e6, 25, 4, 40


class Stopped(Exception):
    """Ends a job early. Its argument is the `Reply`."""


class Meter:
    """Adds up one job's cost, and raises when the job must stop.

    The job is refused if its estimate or one later piece of its work is past `budget`, and handed back for a slower
    lane if that is past `limit`. Pieces may add up to twice the budget, so that work is seldom lost near its end.
    The file `gone` appears if the job's client leaves.
    """

    def __init__(self, budget: int = BUDGET, limit: float = math.inf, gone: str | None = None) -> None:
        self._budget, self._limit, self._gone = budget, limit, gone
        self.spent, self._view = 0.0, 1.0

    def estimate(self, job: Job, kept: Sequence[Concept], new: Sequence[str], tiling: TilingConfig | None) -> None:
        """Check a job's cost before any of it is decoded.

        `kept` are the server's concepts that it uses, and `new` the labels whose exemplars are still to be encoded.
        `tiling` is None if the job searches no tiles.
        """
        self._view = 1 + (len(kept) + len(job.sent)) // CONCEPTS
        pixels, like = job.pixels.get("image", 0), {name: box for label in new for name, box in job.sent[label].items()}
        pixels *= 2 if job.endpoint == "saliency" else 1  # Its map has as many again.
        pixels += sum(job.pixels[name] for name in (*like, *job.unlike) if new)
        crops = sum(2 if box else 1 for box in like.values()) + len(new) * len(job.unlike)
        self.spent = self._view + pixels / PIXELS + crops / CROPS
        total = self.spent + self._view * (_tiles(job, kept, tiling) if tiling else 0)
        self._check(total, total)

    def __call__(self, views: int) -> None:
        """Add views that the search is about to encode. With 0, this only checks that the client is still there."""
        self.add(views * self._view)

    def add(self, cost: float) -> None:
        """Add a piece of work that is about to start."""
        self.spent += cost
        self._check(cost, self.spent)

    def _check(self, piece: float, total: float) -> None:
        if self._gone and Path(self._gone).exists():
            raise Stopped(GONE)
        if piece > self._budget or total > 2 * self._budget:
            raise Refusal(
                "cost",
                f"this request would cost about {math.ceil(total):,} views, and the server's --budget is "
                f"{self._budget:,}; send a part of the image, or search for larger objects or fewer classes",
            )
        if piece > self._limit:
            raise Stopped(Reply(HANDED_BACK, headers={COST: str(min(math.ceil(total), self._budget))}))


def _tiles(job: Job, kept: Sequence[Concept], tiling: TilingConfig) -> int:
    """Count the tiles that boxed exemplars call for. Those that bare crops call for show only during the search."""
    boxed = [[exemplar.context for exemplar in concept.like if exemplar.context] for concept in kept]
    for like in job.sent.values():
        boxed.append([_context(box, job.pixels[name]) for name, box in like.items() if box and _is_usable(box)])
    side = round(math.sqrt(job.pixels["image"]))  # A square needs about as many as any image of its area.
    smallest = min((expected_side(contexts, side, tiling) for contexts in boxed), default=math.inf)
    return sum(map(len, plan_levels(side, side, smallest, tiling)))


def _is_usable(box: list[float]) -> bool:
    """Other boxes are refused later, for their own fault."""
    return all(1 < length < 1e6 for length in (box[2] - box[0], box[3] - box[1]))


def _context(box: list[float], pixels: int) -> Context:
    undecoded: Any = None
    return Context(undecoded, [], math.sqrt((box[2] - box[0]) * (box[3] - box[1])), math.sqrt(pixels))
