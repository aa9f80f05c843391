"""Drawing few-shot training episodes from stored features, for the `fast` method's heads."""

from collections.abc import Collection
from typing import Literal

import numpy as np

from popout.config import ModelConfig
from popout.data.encoded import EncodedCrops, EncodedScenes
from popout.data.pools import Pools

# Each training step draws one value from each of these.
EXEMPLAR_COUNTS = (1, 1, 2, 3, 4, 4, 4, 8, 16)
COUNTER_EXAMPLE_COUNTS = (0, 0, 0, 0, 1, 4)
HIDDEN_SHARES = (0.0, 0.3, 0.6, 0.9)
MIN_BASE_CLASS_IMAGES = 10  # Images that must show a class for it to become a base class.

Source = Literal["labelled", "composed", "mined"]


class Episodes(Pools):
    """The scenes and crops of one source of classes. A composed class is named FAMILY/NUMBER/ORIGIN."""

    def __init__(
        self,
        scenes: EncodedScenes,
        crops: EncodedCrops,
        random: np.random.Generator,
        config: ModelConfig,
        source: Source = "labelled",
    ) -> None:
        super().__init__(crops.labels, crops.sources, random)
        self.scenes, self.crops, self.config, self.source = scenes, crops, config, source
        # Each class that is common enough to be a base class, and its slot.
        self.base_classes = {
            label: slot
            for slot, (label, pool) in enumerate(self.pools.items())
            if slot < config.association.max_base_classes
            and len(set(self.sources[pool])) >= MIN_BASE_CLASS_IMAGES
            and source == "labelled"
        }

    def counts(self) -> tuple[int, int]:
        """Draw how many exemplars and counter-examples every concept of one step gets."""
        unlike = self.random.choice(COUNTER_EXAMPLE_COUNTS) if len(self.classes) > 1 else 0
        return int(self.random.choice(EXEMPLAR_COUNTS)), int(unlike)

    def hidden_share(self) -> float:
        """Draw the share of base classes to hide in one step. A hidden class stands in for a novel one."""
        return float(self.random.choice(HIDDEN_SHARES))

    def copies_of(self, objects: np.ndarray) -> np.ndarray:
        """Draw which copy, plain or jittered, to use of each of the `objects`. The result has their shape."""
        return self.random.integers(self.crops.copies, size=objects.shape)

    def others(self, labels: Collection[str], count: int) -> list[str]:
        """Draw up to `count` classes that aren't in `labels`. Composed ones of the same family, the hardest, lead."""
        others = super().others(labels, len(self.classes))
        if self.source == "composed":
            families = {label.split("/")[0] for label in labels}
            origins = {label.split("/", 2)[2] for label in labels} - {""}
            others = [label for label in others if label.split("/", 2)[2] not in origins]
            others.sort(key=lambda label: label.split("/")[0] not in families)
        return others[:count]
