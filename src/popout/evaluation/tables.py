"""He et al.'s tables on a benchmark: by number of exemplars, by stage and by class, for seen and unseen classes."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from popout.data.dataset import Dataset, Record
from popout.evaluation.evaluator import Search, mean_figures, observe, percent
from popout.evaluation.markdown import table
from popout.evaluation.metrics import Metrics, RankingAccumulator
from popout.evaluation.protocol import ExemplarSet, Protocol, cropped, draw_sets, some_images
from popout.evaluation.reliability import plot_reliability
from popout.io.limits import MAX_EXEMPLARS
from popout.io.progress import track
from popout.model import Model
from popout.structures.boxes import area
from popout.structures.scene import Scene

USUAL = 4
COUNTS = {"seen": (1, 2, 3, 4, 8, 16), "unseen": (1, 2, 3, 4)}
LEAST_IMAGES = 10  # that must show an unseen class: its exemplars come from among them
MIN_OBJECT = 32**2  # pixels; smaller objects of unseen classes count as difficult, as COCO sets them apart


def write_tables(
    model: Model, dataset: Dataset, benchmark: Dataset, synonyms: list[str], max_images: int, out: Path
) -> dict[str, Metrics]:
    """Writes `out`/tables.md, and returns the figures of each row.

    A benchmark with classes that training lacks is scored on those, with exemplars of its own. Any other is scored on
    the trained classes, with exemplars from the training split.
    """
    records = [record for record in benchmark.records if record.instances is not None]
    sets = draw_sets(dataset.training(), MAX_EXEMPLARS, 1)
    known, kind = {asked.label for asked in sets} | set(synonyms), "seen"
    if unseen := common_classes(large := list(map(without_small, records))) - known:
        records, kind = large, "unseen"
        sets = [asked for asked in draw_sets(records, USUAL, 1) if asked.label in unseen]
    sets = [asked for asked in sets if asked.label in benchmark.mask_classes]
    fast = model.manifest.method == "fast"  # a `paper` network takes four exemplars at most, and no counter-examples
    rows = {f"k{k}": [replace(s, like=s.like[:k]) for s in sets] for k in COUNTS[kind] if fast or k <= USUAL}
    if fast and len(sets) > 1:
        rows[f"k{USUAL}_unlike{USUAL}"] = _with_look_alikes(model, rows[f"k{USUAL}"])
    images = some_images(records, max_images)
    searches = observe(model, Protocol(images, [s for row in rows.values() for s in row], benchmark.mask_classes, []))
    outcomes = {name: searches[i * len(sets) : (i + 1) * len(sets)] for i, name in enumerate(rows)}
    figures = {name: mean_figures(row) for name, row in outcomes.items()}
    stages = _by_stage(model, outcomes[f"k{USUAL}"], images) if fast and kind == "seen" else {}
    out.mkdir()
    plot_reliability(
        {name: [search.presence for search in row] for name, row in outcomes.items()}, out / "reliability.png"
    )
    sections = [
        f"# {benchmark.name}: {len(sets)} {kind} classes, {len(images)} images",
        "## By exemplars (k) and counter-examples",
        markdown(figures.items()),
        *(["## Identification by stage", markdown(stages.items())] if stages else []),
    ]
    for name in (name for name in rows if name.startswith(f"k{USUAL}")):
        sections += [f"## By class, {name}", markdown((s.asked.label, mean_figures([s])) for s in outcomes[name])]
    (out / "tables.md").write_text("\n\n".join(sections) + "\n", "utf-8")
    prefix = re.sub(r"\W", "_", benchmark.name)
    return {f"{prefix}_{name}": row for name, row in (figures | stages).items()}


def without_small(record: Record) -> Record:
    marked = [
        replace(i, difficult=i.difficult or bool(area(np.array(i.xyxy)) < MIN_OBJECT)) for i in record.instances or []
    ]
    return replace(record, instances=marked)


def common_classes(records: list[Record]) -> set[str]:
    counts = Counter(label for r in records for label in {i.label for i in r.instances or [] if not i.difficult})
    return {label for label, count in counts.items() if count >= LEAST_IMAGES}


def _with_look_alikes(model: Model, sets: list[ExemplarSet]) -> list[ExemplarSet]:
    """Each set, with the other set that `identify` most mistakes for it as its counter-examples."""
    crops = [
        [scene for scene in model.encode_many(cropped(asked.like), crops=True) if isinstance(scene, Scene)]
        for asked in sets
    ]
    paired = []
    for i, asked in enumerate(sets):
        concept = asked.concept(model)
        mistaken = [
            -1 if j == i else np.mean([model.identify(crop, concept) for crop in row]) for j, row in enumerate(crops)
        ]
        paired.append(replace(asked, unlike=sets[int(np.argmax(np.array(mistaken)))].like))
    return paired


def _by_stage(model: Model, searches: list[Search], images: list[Record]) -> dict[str, Metrics]:
    """Cropped objects ranked by stage 1's head (`identify`), by stage 2's (`find`'s score), and by their product."""
    tallies: dict[str, list[RankingAccumulator]] = defaultdict(lambda: [RankingAccumulator() for _ in searches])
    for record in track(images, "Comparing the stages"):
        clear = [instance for instance in record.instances or [] if not instance.difficult]
        for instance, crop in zip(
            clear, map(model.encode, cropped([(record.path, i.xyxy) for i in clear])), strict=True
        ):
            for i, search in enumerate(searches):
                if not search.asked.came_from(record):
                    first, second = model.identify(crop, search.concept), model.find(crop, search.concept, 1).score
                    same = instance.label == search.asked.label
                    for name, score in (("stage1", first), ("stage2", second), ("both_stages", first * second)):
                        tallies[name][i].add(score, same, same)
    return {name: percent({"identify_map": [t.average_precision() for t in row]}) for name, row in tallies.items()}


def markdown(rows: Iterable[tuple[str, Metrics]]) -> str:
    rows = list(rows)
    names = sorted({name for _, figures in rows for name in figures})
    return table([["", *names], *([title, *(figures.get(name, "") for name in names)] for title, figures in rows)])
