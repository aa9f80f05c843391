"""What the corpus and the sampler add to `discover`: python -m benchmarks.discovery VOC2007

Scored on the folder's validation split. The first rows are the bundled model's; the rest train from nothing on that
many of the folder's images. The encoder's work is shared with `make bundle`.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from pipelines.bundle import WORKSPACE
from pipelines.stage import CACHE
from popout.backbones.precision import choose_device
from popout.config import DINOV2
from popout.data.ingest import ingest_plain
from popout.evaluation.evaluator import Discovery
from popout.inference.bottom_up.background_model import BackgroundModel
from popout.inference.bottom_up.discovery import BottomUp
from popout.inference.views import PatchScene
from popout.io.images import read_image
from popout.io.manifest import BUNDLED
from popout.io.terminal import print_error
from popout.modeling.saliency import SaliencyHead
from popout.store.cached_encoder import CachedEncoder
from popout.store.corpus import Corpus
from popout.training.bottom_up.adapt import EPOCHS, PROTOTYPES
from popout.training.bottom_up.corpus import fit_space, write_corpus
from popout.training.bottom_up.corpus_features import CorpusFeatures
from popout.training.bottom_up.self_training import self_train
from popout.training.loop import seeded

SIZES = (10, 50, 250, 1000)
RATE = 0.003  # as in `make bundle`
SHOWN = ("corloc", "class_corloc", "recall_10")


def from_nothing(studies: CorpusFeatures) -> BottomUp:
    random, device = seeded(0), studies.encoder.device
    head, sample = SaliencyHead().to(device), studies.sample(len(studies.images))
    fit_space(head.space, sample)
    self_train(head, sample, EPOCHS, RATE, random)
    with tempfile.TemporaryDirectory() as folder:
        write_corpus(studies, sample, head.space, PROTOTYPES, Path(folder))
        return BottomUp(head, Corpus.load(Path(folder), device), BackgroundModel.load(Path(folder), device))


def main(folder: Path) -> None:
    dataset = ingest_plain(folder, keep_splits=True)
    encoder = CachedEncoder(DINOV2, choose_device("auto"), WORKSPACE / CACHE)
    bundled, images = BottomUp.load(BUNDLED, encoder.device), sorted((r.key, Path(r.path)) for r in dataset.records)
    rows = {
        "This image only": (replace(bundled, vote_share=0), "nms"),
        "Similar images only": (replace(bundled, vote_share=1), "nms"),
        "Both": (bundled, "nms"),
        "Both, with coherent sampling": (bundled, "coherent"),
    }
    for size in SIZES:
        half = from_nothing(CorpusFeatures(dict(images[:size]), encoder, WORKSPACE / CACHE, print_error))
        rows[f"Both, with a corpus of {len(half.corpus):,}"] = (half, "nms")
    outcomes = {name: Discovery() for name in rows}
    for record in dataset.labelled("val"):
        scene = PatchScene(read_image(record.path), encoder)
        for name, (half, sampling) in rows.items():
            outcomes[name].add(half.discover(scene, 10, 0, sampling), record, None)
    print("| Saliency from |", " | ".join(SHOWN), "|\n" + "|---" * (1 + len(SHOWN)) + "|")
    for name, outcome in outcomes.items():
        print(f"| {name} |", " | ".join(str(outcome.figures()[figure]) for figure in SHOWN), "|")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
