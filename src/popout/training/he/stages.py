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
from popout.training.he.batches import UNNAMED, Batch, Batches
from popout.training.loop import Curves, optimise, seeded

WEIGHT_DECAY = 0.0005  # MatConvNet's default, as is the momentum: the paper gives neither
MAIN, CATEGORY = "unified_4", "category_specific"
NAMER_FILE = "category_names.safetensors"
COMPARED = {"unified_1": 1, "unified_2": 2, "unified_3": 3, "siamese_4": 4, "stage2_only": 4, CATEGORY: 0}


class Learner(nn.Module):
    """A network, and a layer that names the classes of its query and exemplars. A model keeps only the network."""

    def __init__(self, layout: Layout, classes: int) -> None:
        super().__init__()
        self.network = Network(layout)
        self.namer = nn.Linear(self.network.width, 2 * classes)

    def names(self, features: Tensor) -> Tensor:
        """Logits (B, classes, 2), for the query and for the exemplars."""
        return self.namer(features).unflatten(1, (-1, 2))

    def losses(self, batch: Batch, naming: float) -> dict[str, Tensor]:
        sets, queries = self.network.apart(batch.sets, batch.queries)
        features, classes = self.network.together(sets[batch.chosen], queries), batch.classes.to(queries.device)
        if not self.network.layout.exemplars:
            return {"names": F.cross_entropy(self.names(features)[..., 0], classes[:, 0])}
        losses = {"same": F.cross_entropy(self.network.judge(features), batch.same.to(queries.device))}
        if naming:
            losses["names"] = naming * F.cross_entropy(self.names(features), classes, ignore_index=UNNAMED)
        return losses


def train(name: str, batches: Batches, seed: int, device: torch.device, bookmarks: Path, out: Path) -> Curves:
    """Writes `out`/NAME.safetensors. The main network is also kept as `stage1_only`, before it trains on."""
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
            Checkpoint(bookmarks / f"{name}-{number}", learner, batches.random),
        )
        if name == MAIN and number == 1:
            learner.network.save(out / "stage1_only.safetensors")
    learner.network.save(out / f"{name}.safetensors")
    if name == CATEGORY:  # it answers by naming, so it needs that layer too
        save_tensors(learner.namer.state_dict(), out / NAMER_FILE, {"classes": json.dumps(batches.classes)})
    return curves
