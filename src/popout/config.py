"""A model's configuration."""

from dataclasses import dataclass
from pathlib import Path

WEIGHTS_FILE = "model.safetensors"


@dataclass(frozen=True)
class PretrainedWeights:
    """A repository on huggingface.co, and the SHA-256 of its weights."""

    repository: str
    sha256: str

    @property
    def relative_path(self) -> Path:
        """Where the weights lie inside a folder of the user's."""
        return Path(self.repository.rpartition("/")[2], WEIGHTS_FILE)


DINOV2 = PretrainedWeights(
    "timm/vit_small_patch14_reg4_dinov2.lvd142m", "dca70548ecd7b03ffba6172c4db403014511b5ee6073f9fca72ba9e6e602a25d"
)
DINO = PretrainedWeights(
    "timm/vit_small_patch16_224.dino", "8d4795b8e4e327c6d841e15a2e3e6d88c45346256a43f8cdae8c26d92c806f7a"
)
RESNET = PretrainedWeights("timm/resnet18.a1_in1k", "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612")
