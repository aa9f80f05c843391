"""The steps of `popout train`: fit the head, judge it on held-out images, and let it learn from those too."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from popout.config import ClosedSetConfig
from popout.errors import OnError
from popout.inference.closed_set.head_search import HeadSearch
from popout.inference.top_down.search import Searcher
from popout.modeling.closed_set import ClosedSetHead
from popout.store.cache import Store
from popout.structures.boxes import Boxes
from popout.structures.concept import Concept
from popout.training.closed_set.crops import fit_crops, weigh_opinions
from popout.training.closed_set.exemplars import class_concepts
from popout.training.closed_set.fitting import ViewBuffer, describe_data, fit
from popout.training.closed_set.images import LabelledImage
from popout.training.closed_set.selection import choose
from popout.training.closed_set.views import ViewMaker, draws, plan_zoom
from popout.training.loop import Curves

# A set of up to SMALL_SET images gets VIEWS views. Beyond that they grow with its root, and by one for each image.
SMALL_SET, VIEWS = 20, 200
STEPS_PER_VIEW = 2.5
RATE = 0.006
CROP_STEPS = 0.5  # Steps of the crop classifier for each step of the rest of the head.
MAX_HELD_OUT_VIEWS = 100
COMPARED_SHARE = 0.15  # The search from exemplars may take this many views for each training view, to be compared.
MAX_RETRAINED = 60  # With more training images than this, learning from the held-out ones too would add little.
RETRAINING_SHARE, RETRAINING_RATE = 0.45, 0.004  # Of all the steps, and the learning rate then.
UNTESTED_HEAD_SHARE = 0.5  # Where no image can be held out.


@dataclass(frozen=True)
class TrainingSet:
    """The labelled images of a run, on their two sides, and the names of the classes."""

    names: list[str]
    training: list[LabelledImage]
    held_out: list[LabelledImage]
    given: bool  # Whether the held-out images are the user's own validation split, which is never trained on.


@dataclass
class Learnt:
    """What a trained model has that its starting model lacks."""

    concepts: list[Concept]
    config: ClosedSetConfig
    head: ClosedSetHead | None = None
    predictions: list[Boxes] = field(default_factory=list)  # On the first of the held-out images.
    retrained: bool = False
    curves: Curves = field(default_factory=dict)


def learn(
    data: TrainingSet,
    searcher: Searcher,
    effort: float,
    seed: int,
    store: Store,
    on_error: OnError,
    on_stage: Callable[[str], None],
) -> Learnt:
    """Learn the classes of `data`. `effort` scales the views and the steps, and `store` keeps the work for a rerun."""
    concepts, config = class_concepts(data.training, data.names, on_error), plan_zoom(data.training)
    if not effort or not any(image.complete for image in data.training):  # Nothing shows what is background.
        return Learnt(concepts, replace(config, head_share=0))
    every = data.training if data.given else data.training + data.held_out
    views = math.ceil(effort * (VIEWS - SMALL_SET) * max(1, len(every) / SMALL_SET) ** 0.5)
    views += math.ceil(effort * max(len(every), SMALL_SET))
    retrain = len(data.training) < len(every) and len(data.training) <= MAX_RETRAINED
    steps = math.ceil(STEPS_PER_VIEW * views)
    later_steps = int(retrain * RETRAINING_SHARE * steps)
    held_out_views = min(math.ceil(views * len(data.held_out) / len(every)), MAX_HELD_OUT_VIEWS)

    random, maker = np.random.default_rng(seed), ViewMaker(every, data.names, config, searcher, store)
    buffer, first = ViewBuffer(maker), draws(data.training, max(1, views - retrain * held_out_views), random)
    torch.manual_seed(seed)
    head = ClosedSetHead(searcher.config, len(data.names), searcher.region_heads)
    on_stage(f"Encoding views of {len(data.training):,} images")
    buffer.slide(first, 0)
    describe_data(head, buffer.views)
    on_stage(f"Training for {steps - later_steps:,} steps")
    curves = fit("head", head, buffer, first, steps - later_steps, RATE, seed, store.folder)
    if not data.held_out:
        return Learnt(concepts, replace(config, head_share=UNTESTED_HEAD_SHARE), head, curves=curves)

    on_stage(f"Scoring {len(data.held_out):,} held-out images")
    unseen = draws(data.held_out, held_out_views, random)
    if head.crop_classifier:
        curves |= fit_crops("crops", head, buffer.views, maker.turns, CROP_STEPS * steps, seed)
        weigh_opinions(head, [view for _, view in maker.make(unseen)])
    search = HeadSearch(head, config, searcher)
    choice = choose(search, searcher, concepts, data.held_out, config, COMPARED_SHARE * views)
    if not choice.config.head_share:
        return Learnt(concepts, choice.config, None, choice.predictions, curves=curves)
    if later_steps:
        on_stage(f"Training on all {len(every):,} images for {later_steps:,} more steps")
        buffer.slide(first + unseen, 0)
        curves |= fit("head_on_all", head, buffer, first + unseen, later_steps, RETRAINING_RATE, seed + 1, store.folder)
        if head.class_weights[1]:
            curves |= fit_crops("crops_on_all", head, buffer.views, maker.turns, CROP_STEPS * steps, seed + 1)
    return Learnt(concepts, choice.config, head, choice.predictions, bool(later_steps), curves)
