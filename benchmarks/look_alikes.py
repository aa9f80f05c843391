"""What counter-examples do for `find`: python -m benchmarks.look_alikes VOC2007 VOC2012

Each class of a pair is sought, with exemplars from the first folder, in images of the second that show one of the two.
For the "unseen" rows the model hides its base classes, and treats the pair as it would any new classes.
"""

import sys
from collections import defaultdict
from dataclasses import replace
from itertools import product
from pathlib import Path

import popout
from popout.data.ingest import ingest_plain
from popout.evaluation.evaluator import percent, truth
from popout.evaluation.markdown import metrics_table
from popout.evaluation.protocol import draw_sets, some_images
from popout.inference.top_down.search import Searcher

PAIRS = (("cow", "horse"), ("cat", "dog"), ("bicycle", "motorbike"), ("chair", "sofa"))
SETS, IMAGES = 3, 30  # Sets of exemplars, and images to search, for each class.
COUNTS = ((1, 0), (1, 1), (4, 0), (4, 4))  # The numbers of exemplars and of counter-examples.


def main(pool: Path, searched: Path) -> None:
    """Print how often each class is found, and how often its look-alike is, with exemplars from `pool`."""
    model, records = popout.load(), ingest_plain(searched).records
    searcher = model._method.top_down
    assert isinstance(searcher, Searcher)
    drawn = draw_sets(ingest_plain(pool).training(), 4, SETS)
    rows: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for pair in PAIRS:
        sets, scenes = {name: [chosen for chosen in drawn if chosen.label == name] for name in pair}, {}
        for ours, other in (pair, pair[::-1]):
            alone = [r for r in records if not truth(r, ours)[1].all() and not len(truth(r, other)[0])]
            scenes[ours] = [model.encode(record.path) for record in some_images(alone, IMAGES)]
        for status, (like, unlike), (ours, other), i in product(
            ("seen", "unseen"), COUNTS, (pair, pair[::-1]), range(SETS)
        ):
            searcher.heads.association.base_classes.hide(status == "unseen")
            chosen = replace(sets[ours][i], like=sets[ours][i].like[:like], unlike=sets[other][i].like[:unlike])
            concept = chosen.concept(model)
            found = {shown: [model.find(one, concept, 1).score >= 0.5 for one in scenes[shown]] for shown in pair}
            for shown, group in product(pair, ("all", " and ".join(pair))):
                row = rows[f"{group}, {status}, {like} + {unlike}"]
                row["found" if shown == ours else "false alarms"] += found[shown]
    print(metrics_table((name, percent(row)) for name, row in sorted(rows.items())))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]))
