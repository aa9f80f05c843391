"""Training all the region heads from nothing, each on what the ones before it give."""

from collections import Counter
from collections.abc import Sequence

from popout.backbones.encoder import Encoder
from popout.backbones.segmenter import Segmenter
from popout.config import ModelConfig
from popout.data.dataset import Dataset, Record
from popout.errors import InputError
from popout.io.progress import track
from popout.modeling.region_heads import RegionHeads
from popout.modeling.top_down import TopDown
from popout.training.loop import Curves, seeded
from popout.training.regions.box_stage import train_boxes
from popout.training.regions.episodes import Episodes
from popout.training.regions.examples import Example
from popout.training.regions.mask_training import train_mask_head
from popout.training.regions.ranker_stage import ranker_pairs, train_ranker
from popout.training.regions.schedule import RegionSchedule
from popout.training.regions.snap_stage import segment_detections, train_snapper

MIN_CLASS_IMAGES = 4  # `Episodes` seeks a class only if this many images show it.


def train_region_heads(
    datasets: Sequence[Dataset],
    weights: Sequence[float],
    detector: TopDown,
    encoder: Encoder,
    config: ModelConfig,
    schedule: RegionSchedule,
    seed: int,
) -> tuple[RegionHeads, Curves]:
    """Train new heads on the data sets' training images, and return them with the curves of their losses.

    `weights` are the data sets' shares of the views. The `detector` is already trained, and doesn't change.
    """
    domains, random = [_training_images(dataset) for dataset in datasets], seeded(seed)
    segmenter = Segmenter(config.segmenter, encoder.device)  # If its weights are missing, fail before the long work.
    heads = RegionHeads(config).to(encoder.device)
    episodes = Episodes(domains, weights, detector, encoder, config, random)

    def examples(count: int, round_views: int, for_ranker: bool) -> list[Example]:
        drawn = episodes.draw(round_views)
        return [Example.compute(next(drawn), for_ranker) for _ in track(range(count), "Encoding views")]

    curves = train_boxes(
        heads, examples(schedule.box_views, schedule.box_round, False), schedule.box_steps, schedule.box_rate, random
    )
    # The ranker needs fresh views, since the proposer is too sure of those that it has learnt.
    fresh, weight = examples(schedule.ranker_views, schedule.ranker_round, True), schedule.positive_weight
    curves |= train_ranker(
        heads.ranker, ranker_pairs(heads, fresh, random), schedule.ranker_steps, schedule.ranker_rate, weight
    )
    fresh = [fresh[i] for i in sorted(random.permutation(len(fresh))[: schedule.snapper_views])]
    snaps = segment_detections(heads, segmenter, fresh, config)
    del fresh
    curves |= train_snapper(heads.snapper, snaps, schedule.snapper_steps, schedule.snapper_rate, weight)
    heads.mask_head, mask_curves = train_mask_head(
        datasets,
        encoder,
        segmenter,
        config.mask_head,
        schedule.mask_images,
        schedule.mask_steps,
        schedule.mask_rate,
        seed,
    )
    return heads, curves | mask_curves


def _training_images(dataset: Dataset) -> list[Record]:
    """Return a data set's training images, after checking that episodes can be drawn from them."""
    records = dataset.training()
    shown = Counter(label for r in records for label in {i.label for i in r.instances or [] if not i.difficult})
    if max(shown.values(), default=0) < MIN_CLASS_IMAGES:
        raise InputError(
            f"the region heads can't learn from {dataset.name}: no class has boxes in {MIN_CLASS_IMAGES} or more of "
            "its training images; label more images, or leave it out"
        )
    return records
