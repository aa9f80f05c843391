"""OWL-ViT B/32's image-guided detection, as a peer. As a script: IMAGE EXEMPLAR DTYPE ATTENTION DEVICE

It is spared its own image processor and the suppression of overlapping boxes, which would only make it slower.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from transformers import OwlViTForObjectDetection

REPOSITORY, SIDE = "google/owlvit-base-patch32", 768
MEAN, STD = (0.4815, 0.4578, 0.4082), (0.2686, 0.2613, 0.2758)


class OwlVit:
    """The detector, with one encoded `exemplar`."""

    @torch.inference_mode()
    def __init__(self, exemplar: Path, dtype: str, attention: str, device: str) -> None:
        self._model = OwlViTForObjectDetection.from_pretrained(
            REPOSITORY, dtype=getattr(torch, dtype), attn_implementation=attention, use_kernels=False
        ).to(device)
        grid = self._grid(exemplar)
        self._query = self._model.embed_image_query(grid.flatten(1, 2), grid)[0]

    @torch.inference_mode()
    def __call__(self, image: Path) -> np.ndarray:
        """Return the matching boxes (N, 4), as centres and sizes in shares of the image."""
        grid = self._grid(image)
        logits = self._model.class_predictor(grid.flatten(1, 2), self._query)[0][0, :, 0]
        return self._model.box_predictor(grid.flatten(1, 2), grid)[0, logits > 0].float().cpu().numpy()

    def _grid(self, image: Path) -> torch.Tensor:
        rgb = np.array(Image.open(image).convert("RGB").resize((SIDE, SIDE)))
        pixels = torch.from_numpy(rgb).to(self._model.device) / 255
        pixels = (pixels - pixels.new_tensor(MEAN)) / pixels.new_tensor(STD)
        return self._model.image_embedder(pixels.permute(2, 0, 1)[None].to(self._model.dtype))[0]


if __name__ == "__main__":
    print(OwlVit(Path(sys.argv[2]), *sys.argv[3:])(Path(sys.argv[1])))
