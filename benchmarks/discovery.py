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
from popout.config import DINOV2, ModelConfig
from popout.data.ingest import ingest_plain
from popout.evaluation.evaluator import DiscoveryAccumulator
from popout.inference.bottom_up.background_model import BackgroundModel
from popout.inference.bottom_up.discovery import Discoverer
from popout.inference.views import PatchScene
from popout.io.images import read_image
from popout.io.manifest import BUNDLED, Manifest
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
RATE = 0.003  # The learning rate of `make bundle`.
SHOWN = ("corloc", "class_corloc", "recall_10")


def from_nothing(features: CorpusFeatures, config: ModelConfig) -> Discoverer:
    """Build a discovery half from these images alone, with no weights of the bundled model."""
    random, device = seeded(0), features.encoder.device
    head, sample = SaliencyHead(config).to(device), features.sample(len(features.images))
    fit_space(head.space, features, sample)
    self_train(head, features, sample, EPOCHS, RATE, random)
    with tempfile.TemporaryDirectory() as folder:
        write_corpus(features, sample, head.space, PROTOTYPES, config, Path(folder))
        background = BackgroundModel.load(Path(folder), config.background, device)
        return Discoverer(head, Corpus.load(Path(folder), device), background, config)


def main(folder: Path) -> None:
    """Print a Markdown table of each variant's metrics on the labelled `folder`."""
    dataset = ingest_plain(folder, keep_splits=True)
    config = Manifest.read(BUNDLED).config(BUNDLED)
    encoder = CachedEncoder(DINOV2, config.encoder, choose_device("auto"), WORKSPACE / CACHE / "features")
    bundled = Discoverer.load(BUNDLED, config, encoder.device)
    images = sorted((record.key, Path(record.path)) for record in dataset.records)

    def with_vote_share(share: float) -> Discoverer:
        return replace(bundled, config=replace(config, discovery=replace(config.discovery, vote_share=share)))

    rows = {
        "This image only": (with_vote_share(0), "nms"),
        "Similar images only": (with_vote_share(1), "nms"),
        "Both": (bundled, "nms"),
        "Both, with coherent sampling": (bundled, "coherent"),
    }
    for size in SIZES:
        discoverer = from_nothing(
            CorpusFeatures(dict(images[:size]), encoder, WORKSPACE / CACHE / "benchmark", print_error), config
        )
        rows[f"Both, with a corpus of {len(discoverer.corpus):,}"] = (discoverer, "nms")
    accumulators = {name: DiscoveryAccumulator() for name in rows}
    for record in dataset.labelled("val"):
        scene = PatchScene(read_image(record.path), encoder)
        for name, (discoverer, sampling) in rows.items():
            accumulators[name].add(discoverer.discover(scene, 10, 0, sampling), record, None)
    print("| Saliency from |", " | ".join(SHOWN), "|\n" + "|---" * (1 + len(SHOWN)) + "|")
    for name, accumulator in accumulators.items():
        print(f"| {name} |", " | ".join(str(accumulator.metrics()[metric]) for metric in SHOWN), "|")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
