"""Few-shot episodes for the region heads: a view of a labelled image, and concepts made from other images.

Each round takes one domain and changes its look, so that the heads meet more domains than there are data sets.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image

from popout.backbones.encoder import Encoder
from popout.config import ModelConfig
from popout.data.dataset import Record
from popout.errors import InputError
from popout.inference.top_down.sought import Sought
from popout.inference.top_down.support import EncodedExemplar, SupportFeatures, encode_exemplars
from popout.inference.top_down.view_plan import expected_side
from popout.inference.top_down.view_search import ViewSearch
from popout.inference.views import PatchScene, View
from popout.io.exemplars import read_exemplar
from popout.io.images import read_image
from popout.modeling.top_down import TopDown
from popout.structures.boxes import area, intersection
from popout.structures.raster import Raster
from popout.structures.tiles import plan_levels
from popout.training.box_losses import Truth

CLASSES, POOL = 5, 5  # Classes in a round, and exemplars of each.
MAX_IDLE_ROUNDS = 200
MIN_SIDE = 5  # Pixels along each side of an exemplar.


@dataclass(frozen=True)
class Episode:
    """A view, the concepts to seek in it, and the right answer."""

    scene: PatchScene
    view: View
    search: ViewSearch
    supports: list[SupportFeatures]
    sought: Sought
    truth: Truth


@dataclass(frozen=True)
class _Style:
    """How a round changes all the images and boxes of its domain."""

    scale: float
    turned: bool
    grey: bool
    margin: float  # Some people draw boxes with room around the object.

    @classmethod
    def draw(cls, records: Sequence[Record], random: np.random.Generator) -> _Style:
        typical = math.sqrt(np.median([area(np.array(i.xyxy)) for r in records for i in r.instances or []]))
        scale = min(1, random.uniform(12, 40) / typical) if random.random() < 0.3 else 1
        margin = random.uniform(1.1, 1.6) if random.random() < 0.1 else 1
        return cls(max(scale, 0.25), random.random() < 0.15, random.random() < 0.15, margin)

    def apply(self, record: Record, mirrored: bool) -> tuple[Raster, np.ndarray]:
        image = read_image(record.path).rgb
        size = [max(1, round(self.scale * length)) for length in image.size]
        xyxy = np.reshape([i.xyxy for i in record.instances or []], (-1, 4)) * np.tile(np.divide(size, image.size), 2)
        image, margins = image.resize(size), (self.margin - 1) / 2 * (xyxy[:, 2:] - xyxy[:, :2])
        xyxy = (xyxy + np.c_[-margins, margins]).clip(0, size * 2)
        if self.turned:
            image, xyxy = image.transpose(Image.Transpose.TRANSPOSE), xyxy[:, [1, 0, 3, 2]]
        if mirrored:
            image, xyxy[:, ::2] = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT), image.width - xyxy[:, [2, 0]]
        return Raster(image.convert("L").convert("RGB") if self.grey else image, None, record.path), xyxy


class Episodes:
    """An endless source of episodes. `domains` holds the labelled images of each, and `weights` their shares."""

    def __init__(
        self,
        domains: Sequence[Sequence[Record]],
        weights: Sequence[float],
        heads: TopDown,
        encoder: Encoder,
        config: ModelConfig,
        random: np.random.Generator,
    ) -> None:
        self._domains, self._weights = domains, np.divide(weights, sum(weights))
        self._heads, self._encoder, self._config, self._random = heads, encoder, config, random
        self._earlier: dict[int, list[EncodedExemplar]] = {}  # One class of each domain, to seek where it is absent.

    def draw(self, views: int) -> Iterator[Episode]:
        """Yield episodes without end, in rounds of this many `views`. Each round has to encode its own exemplars."""
        rounds = np.zeros(len(self._domains))
        idle = 0  # Rounds in a row that gave no episode.
        while idle < MAX_IDLE_ROUNDS:
            domain = int(((rounds + self._random.random(len(rounds))) / self._weights).argmin())
            rounds[domain] += 1
            idle += 1
            for episode in self._round(domain, views):
                idle = 0
                yield episode
        raise InputError(
            f"no class has boxes of {MIN_SIDE} pixels or more in four images, so there is nothing to learn"
        )

    @torch.no_grad()
    def _round(self, domain: int, views: int) -> Iterator[Episode]:
        records, random = self._domains[domain], self._random
        style, sources = _Style.draw(records, random), defaultdict(list)
        for record in records:
            for number, instance in enumerate(record.instances or []):
                if not instance.difficult:
                    sources[instance.label].append((record, number))
        common = [label for label, listed in sources.items() if len({record.path for record, _ in listed}) > 3]
        pools = {label: self._pool(sources[label], style) for label in random.permutation(common)[:CLASSES].tolist()}
        pools = {label: pool for label, pool in pools.items() if pool}
        showing = list({record.path: record for label in pools for record, _ in sources[label]}.values())
        for _ in range(views * bool(pools)):
            among = showing if random.random() < 0.9 else records
            record = among[int(random.integers(len(among)))]
            fair = {label: [one for path, one in pool if path != record.path] for label, pool in pools.items()}
            if fair := {label: pool for label, pool in fair.items() if pool}:
                yield self._episode(record, style, fair, [p for d, p in self._earlier.items() if d != domain])
                self._earlier[domain] = next(iter(fair.values()))

    def _pool(self, sources: list[tuple[Record, int]], style: _Style) -> list[tuple[str, EncodedExemplar]]:
        pool = []
        for record, number in (sources[i] for i in self._random.permutation(len(sources))[:POOL]):
            raster, xyxy = style.apply(record, mirrored=False)
            if (xyxy[number, 2:] - xyxy[number, :2]).min() >= MIN_SIDE:
                exemplar = read_exemplar(raster, xyxy[number])
                pool.append((record.path, encode_exemplars([exemplar], self._heads.association, self._encoder)[0]))
        return pool

    def _episode(
        self,
        record: Record,
        style: _Style,
        pools: dict[str, list[EncodedExemplar]],
        strangers: list[list[EncodedExemplar]],
    ) -> Episode:
        random, labels, instances = self._random, list(pools), record.instances or []
        raster, xyxy = style.apply(record, mirrored=random.random() < 0.3)
        absent = [strangers[random.integers(len(strangers))]] if strangers and random.random() < 0.25 else []
        count, bare = random.choice([1, 2, 3, 4], p=[0.17, 0.08, 0.1, 0.65]), random.random() < 0.2
        chosen = [[pool[i] for i in random.permutation(len(pool))[:count]] for pool in (*pools.values(), *absent)]
        contexts = [[one.context for one in like if one.context] for like in chosen[: len(labels)]]
        concepts = np.array([labels.index(i.label) if i.label in labels else -1 for i in instances], int)
        scene = PatchScene(raster, self._encoder)
        size = min(expected_side(each, math.sqrt(scene.width * scene.height), self._config.tiling) for each in contexts)
        view = self._view(scene, size * math.exp(random.uniform(-0.35, 0.2)), xyxy[concepts >= 0])
        association = self._heads.association
        supports = [SupportFeatures.of([one.bare if bare else one for one in like], [], association) for like in chosen]
        cells = view.to_cells(xyxy, scene.features(view).shape).astype(np.float32)
        truth = cells, concepts, np.array([instance.difficult for instance in instances], bool)
        search = ViewSearch.single(scene, view, self._heads, self._config)
        answer = Truth(*(torch.from_numpy(part).to(self._encoder.device) for part in truth))
        return Episode(scene, view, search, supports, Sought.of([supports], self._config.tiling), answer)

    def _view(self, scene: PatchScene, size: float, sought: np.ndarray) -> View:
        """Choose one of the views that a search would use, favouring tiles that show an object."""
        tiles = [tile for level in plan_levels(scene.width, scene.height, size, self._config.tiling) for tile in level]
        if not tiles or self._random.random() < 0.25:
            return scene.whole
        weights = 0.2 + (intersection(np.array(tiles), sought) > 0).any(1)
        return View(tiles[self._random.choice(len(tiles), p=weights / weights.sum())])
