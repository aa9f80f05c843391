"""He et al.'s two training stages, for the model's network and for those that their Table 1 compares it with."""

import json
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from popout.backbones.weights import locate
from popout.config import RESNET
from popout.io.tensors import save_tensors
from popout.papers.he.networks import Layout, Network
from popout.training.checkpoint import Checkpoint
from popout.training.he.batches import NO_CLASS, Batch, Batches
from popout.training.loop import Curves, optimise, seeded

WEIGHT_DECAY = 0.0005  # MatConvNet's default, as is the momentum: the paper gives neither
MAIN, CATEGORY = "unified_4", "category_specific"
CLASSIFIER_FILE = "category_names.safetensors"
# The other networks of Table 1, and how many exemplars each takes.
COMPARED = {"unified_1": 1, "unified_2": 2, "unified_3": 3, "siamese_4": 4, "stage2_only": 4, CATEGORY: 0}


class Learner(nn.Module):
    """A network, with an auxiliary classifier of its query and its exemplars. A model keeps only the network."""

    def __init__(self, layout: Layout, classes: int) -> None:
        super().__init__()
        self.network = Network(layout)
        self.classifier = nn.Linear(self.network.width, 2 * classes)

    def class_logits(self, features: Tensor) -> Tensor:
        """Turn features (B, width) into logits (B, classes, 2), for the query and for the exemplars."""
        return self.classifier(features).unflatten(1, (-1, 2))

    def losses(self, batch: Batch, naming: float) -> dict[str, Tensor]:
        """Return a batch's losses by name. `naming` is the weight of the auxiliary classifier's."""
        sets, queries = self.network.encode_inputs(batch.sets, batch.queries)
        features, classes = self.network.pair_features(sets[batch.chosen], queries), batch.classes.to(queries.device)
        if not self.network.layout.exemplars:
            return {"names": F.cross_entropy(self.class_logits(features)[..., 0], classes[:, 0])}
        losses = {"same": F.cross_entropy(self.network.judge(features), batch.same.to(queries.device))}
        if naming:
            losses["names"] = naming * F.cross_entropy(self.class_logits(features), classes, ignore_index=NO_CLASS)
        return losses


def train(name: str, batches: Batches, seed: int, device: torch.device, checkpoints: Path, out: Path) -> Curves:
    """Train the network called `name`, write it to `out`/NAME.safetensors, and return its loss curves.

    The main network is also saved after stage 1, as `stage1_only`. A killed run resumes from the folder `checkpoints`.
    """
    schedule, exemplars = batches.schedule, COMPARED.get(name, 4)
    batches.random = seeded(seed)  # so that a network is the same whichever others are trained
    layout = Layout(
        "siamese" if name in ("siamese_4", CATEGORY) else "unified", exemplars, schedule.side, schedule.layers
    )
    learner = Learner(layout, len(batches.classes)).to(device).train()
    learner.network.trunk.start_from(load_file(locate(RESNET)))
    draws = batches.of_objects, batches.of_windows
    stages = list(zip(draws, schedule.steps, schedule.learning_rates, strict=True))
    if name in ("stage2_only", CATEGORY):  # as much data as the others see, at stage 1's rate (section 4.1)
        stages = [(draws[name == "stage2_only"], sum(schedule.steps), schedule.learning_rates[0])]
    curves: Curves = {}
    for number, (draw, steps, rate) in enumerate(stages, 1):
        curves |= optimise(
            f"{name}_{draw.__name__.removeprefix('of_')}",
            learner.parameters(),
            partial(lambda draw: learner.losses(draw(exemplars), schedule.naming), draw),
            steps,
            rate,
            WEIGHT_DECAY,
            schedule.optimiser == "sgd",
            Checkpoint(checkpoints / f"{name}-{number}", learner, batches.random),
        )
        if name == MAIN and number == 1:
            learner.network.save(out / "stage1_only.safetensors")
    learner.network.save(out / f"{name}.safetensors")
    if name == CATEGORY:  # This baseline predicts with its classifier.
        save_tensors(learner.classifier.state_dict(), out / CLASSIFIER_FILE, {"classes": json.dumps(batches.classes)})
    return curves
