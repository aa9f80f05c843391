"""`find`, file to answer, beside a bare pass of OWL-ViT's encoder: python -m benchmarks.owlvit FOLDER

Needs `pip install transformers`. The two take turns on each image, in one process and the same precision.
"""

import statistics
import sys
import time
from pathlib import Path

import numpy as np
import torch
from transformers import OwlViTVisionModel

import popout
from popout.encoders.encoder import fastest_dtype
from popout.folders import list_images
from popout.images import read_image

if __name__ == "__main__":
    images, model = list_images([Path(sys.argv[1])])[:34], popout.load(device="cpu")
    concept, dtype = model.concept(images[:4]), fastest_dtype(model.device)
    peers = {
        kind: OwlViTVisionModel.from_pretrained(
            "google/owlvit-base-patch32", dtype=dtype, attn_implementation=kind, use_kernels=False
        )
        for kind in ("eager", "sdpa")
    }
    times: dict[str, list[float]] = {name: [] for name in ("popout", *peers)}
    for image in images[4:]:
        pixels = (
            torch.tensor(np.asarray(read_image(image).rgb.resize((768, 768)))).permute(2, 0, 1)[None].to(dtype) / 255
        )
        for name, taken in times.items():
            start = time.perf_counter()
            with torch.no_grad():
                peers[name](pixels) if name in peers else model.find(image, concept)
            taken.append(time.perf_counter() - start)
    for name, taken in times.items():
        title = f"OWL-ViT's encoder, {name} attention" if name in peers else "popout's find"
        print(f"{title}: {1000 * statistics.median(taken):.0f} ms")
