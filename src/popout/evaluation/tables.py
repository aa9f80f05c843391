"""He et al.'s tables on a benchmark: by number of exemplars, by stage and by class, for seen and unseen classes."""

import re
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from popout.data.dataset import Dataset, Record
from popout.errors import InputError
from popout.evaluation.evaluator import ConceptAccumulator, mean_metrics, observe, percent
from popout.evaluation.markdown import metrics_table
from popout.evaluation.metrics import Metrics, RankingAccumulator
from popout.evaluation.protocol import ExemplarSet, Protocol, cropped, draw_sets, some_images
from popout.evaluation.reliability import plot_reliability
from popout.evaluation.seen_classes import unseen
from popout.io.limits import MAX_EXEMPLARS
from popout.io.progress import track
from popout.model import Model
from popout.structures.boxes import area
from popout.structures.scene import Scene

USUAL = 4  # The number of exemplars in the papers' main results.
COUNTS = (1, 2, 3, 4, 8, 16)  # The numbers of exemplars to compare.
MIN_IMAGES = 10  # This many images must show a class whose exemplars come from the benchmark itself.
MIN_OBJECT = 32**2  # In pixels. Smaller objects of such a class count as difficult, since COCO sets them apart.


def write_tables(
    model: Model, dataset: Dataset, benchmark: Dataset, pretrained: list[str], max_images: int, out: Path
) -> dict[str, Metrics]:
    """Write `tables.md` and `reliability.png` into the new folder `out`, and return the metrics of each row.

    The model was trained on `dataset`, and its starting weights on the classes `pretrained`. A benchmark that has other
    classes is scored on those, with exemplars of its own. Failing that, it is scored on the data set's classes, with
    exemplars from the training split, or else on the pretrained classes.
    """
    records = [record for record in benchmark.records if record.instances is not None]
    sets = draw_sets(dataset.training(), MAX_EXEMPLARS, 1)
    common, kind = common_classes(large := list(map(without_small, records))), "seen"
    novel = unseen(common, [*(one.label for one in sets), *pretrained])
    sets = [one for one in sets if one.label in benchmark.mask_classes]
    if novel or not sets:
        records, kind = large, "unseen" if novel else "pretrained"
        sets = [one for one in draw_sets(records, USUAL, 1) if one.label in (novel or common)]
    if not sets:
        raise InputError(f"the benchmark {benchmark.name} has no trained class, and no other in {MIN_IMAGES} images")
    fast = model.manifest.method == "fast"  # A `paper` network takes up to four exemplars, and no counter-examples.
    most = MAX_EXEMPLARS if fast and kind == "seen" else USUAL
    rows = {f"k{k}": [replace(s, like=s.like[:k]) for s in sets] for k in COUNTS if k <= most}
    if fast and len(sets) > 1:
        rows[f"k{USUAL}_unlike{USUAL}"] = _with_look_alikes(model, rows[f"k{USUAL}"])
    images = some_images(records, max_images)
    searches = observe(model, Protocol(images, [s for row in rows.values() for s in row], benchmark.mask_classes, []))
    by_row = {name: searches[i * len(sets) : (i + 1) * len(sets)] for i, name in enumerate(rows)}
    metrics = {name: mean_metrics(row) for name, row in by_row.items()}
    stages = _by_stage(model, by_row[f"k{USUAL}"], images) if fast and kind == "seen" else {}
    out.mkdir()
    plot_reliability(
        {name: [search.presence for search in row] for name, row in by_row.items()}, out / "reliability.png"
    )
    sections = [
        f"# {benchmark.name}: {len(sets)} {kind} classes, {len(images)} images",
        "## By exemplars (k) and counter-examples",
        metrics_table(metrics.items()),
        *(["## Identification by stage", metrics_table(stages.items())] if stages else []),
    ]
    for name in (name for name in rows if name.startswith(f"k{USUAL}")):
        sections += [
            f"## By class, {name}",
            metrics_table((s.exemplars.label, mean_metrics([s])) for s in by_row[name]),
        ]
    (out / "tables.md").write_text("\n\n".join(sections) + "\n", "utf-8")
    prefix = re.sub(r"\W", "_", benchmark.name)
    return {f"{prefix}_{name}": row for name, row in (metrics | stages).items()}


def without_small(record: Record) -> Record:
    """Return the record with its objects under MIN_OBJECT pixels marked as difficult."""
    marked = [
        replace(i, difficult=i.difficult or bool(area(np.array(i.xyxy)) < MIN_OBJECT)) for i in record.instances or []
    ]
    return replace(record, instances=marked)


def common_classes(records: list[Record]) -> set[str]:
    """Return the classes that have an object that is not difficult in MIN_IMAGES or more images."""
    counts = Counter(label for r in records for label in {i.label for i in r.instances or [] if not i.difficult})
    return {label for label, count in counts.items() if count >= MIN_IMAGES}


def _with_look_alikes(model: Model, sets: list[ExemplarSet]) -> list[ExemplarSet]:
    """Return each set with the other set that `identify` most mistakes for it as its counter-examples."""
    crops = [
        [scene for scene in model.encode_many(cropped(one.like), crops=True) if isinstance(scene, Scene)]
        for one in sets
    ]
    paired = []
    for i, one in enumerate(sets):
        concept = one.concept(model)
        mistaken = [
            -1 if j == i else np.mean([model.identify(crop, concept) for crop in row]) for j, row in enumerate(crops)
        ]
        paired.append(replace(one, unlike=sets[int(np.argmax(np.array(mistaken)))].like))
    return paired


def _by_stage(model: Model, searches: list[ConceptAccumulator], images: list[Record]) -> dict[str, Metrics]:
    """Rank cropped objects by stage 1's head (`identify`), by stage 2's (`find`'s score), and by their product."""
    accumulators: dict[str, list[RankingAccumulator]] = defaultdict(lambda: [RankingAccumulator() for _ in searches])
    for record in track(images, "Comparing the stages"):
        clear = [instance for instance in record.instances or [] if not instance.difficult]
        for instance, crop in zip(
            clear, map(model.encode, cropped([(record.path, i.xyxy) for i in clear])), strict=True
        ):
            for i, search in enumerate(searches):
                if not search.exemplars.came_from(record):
                    first, second = model.identify(crop, search.concept), model.find(crop, search.concept, 1).score
                    same = instance.label == search.exemplars.label
                    for name, score in (("stage1", first), ("stage2", second), ("both_stages", first * second)):
                        accumulators[name][i].add(score, same, same)
    return {name: percent({"identify_map": [t.average_precision() for t in row]}) for name, row in accumulators.items()}
