"""popout beside its peers, and beside itself where a goal is a ratio. Each pair takes turns on the same inputs."""

import os
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from itertools import count
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from safetensors.torch import load_file
from skimage import data

import popout
from benchmarks.frames import mosaic, scatter
from benchmarks.setup import Setup, encode_in_worker
from benchmarks.timing import Work, in_turns, run
from popout.backbones.precision import Precision, choose_precision
from popout.backbones.vit import VisionTransformer
from popout.backbones.weights import locate
from popout.config import DINO
from popout.io.images import read_image
from popout.structures.boxes import iou
from popout.training.bottom_up.teacher import TEACHER_CONFIG
from serving.local import COMMAND, local_server

Row = tuple[str, float, str, float]  # popout's work and its milliseconds, then its peer's.
CLIENTS, FRAMES, OBJECTS = 8, 3, 6


def _fastest(peers: Mapping[str, Work], images: list[Path]) -> str:
    return list(peers)[int(np.argmin(in_turns(list(peers.values()), images[:2])))]


def _dtypes(setup: Setup) -> tuple[str, ...]:
    """Return float32, and the 16-bit format that the device has instructions for."""
    return tuple({"float32", str(choose_precision(setup.model.device).floats).removeprefix("torch.")})


def against_owlvit(setup: Setup) -> Iterator[Row]:
    """Time `find` against OWL-ViT in its fastest setting, both warm and from a cold start."""
    from benchmarks.owlvit import OwlVit

    images, like, device = setup.images, setup.scratch / "like.png", setup.device
    setup.concept.like[0].crop.rgb.save(like)

    def search(peer: OwlVit) -> Work:
        concept = peer.concept([(like, None)])
        return lambda image: peer.match(image, [concept])

    peers = {f"{d} {a}": search(OwlVit(d, a, device)) for d in _dtypes(setup) for a in ("sdpa", "eager")}
    best = _fastest(peers, images)
    ours, theirs = in_turns([setup.find, peers[best]], images)
    yield "`find`", ours, f"OWL-ViT B/32, {best}", theirs
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    cold: list[Work] = [
        lambda image: run(*COMMAND, "find", image, "--like", like, "--device", device),
        lambda image: run(sys.executable, "-m", "benchmarks.owlvit", image, like, *best.split(), device, env=offline),
    ]
    ours, theirs = in_turns(cold, images[: max(2, len(images) // 8)])
    yield "A cold `popout find`", ours, "a cold OWL-ViT script", theirs


def against_dino(setup: Setup) -> Iterator[Row]:
    """Time `discover` against one pass of DINO, which is the least that LOST or TokenCut needs."""

    def bare_pass(dtype: str) -> Work:
        precision = Precision(getattr(torch, dtype))
        network = VisionTransformer(load_file(locate(DINO)), TEACHER_CONFIG, setup.model.device, precision)

        @torch.inference_mode()
        def work(image: Path) -> float:
            rgb = np.asarray(read_image(image).rgb)
            pixels = np.pad(rgb, [(0, -rgb.shape[0] % 16), (0, -rgb.shape[1] % 16), (0, 0)])  # as LOST does
            return network(torch.from_numpy(pixels)[None].to(setup.model.device)).embedding[0, 0].item()

        return work

    peers = {dtype: bare_pass(dtype) for dtype in _dtypes(setup)}
    best = _fastest(peers, setup.images)
    ours, theirs = in_turns([setup.model.discover, peers[best]], setup.images, len(setup.images))
    yield "`discover`", ours, f"a bare pass of DINO ViT-S/16, {best}", theirs


def many_concepts(setup: Setup) -> Iterator[Row]:
    """Time a search for many concepts against a search for one."""

    def one_by_one(image: Path) -> None:
        scene = setup.model.encode(image)
        for concept in setup.concepts:
            setup.model.find(scene, concept)

    concepts, model = setup.concepts, setup.model
    together: list[Work] = [lambda image: model.find_each(image, concepts), lambda image: model.detect(image, concepts)]
    one, apart, each, competing = in_turns([setup.find, one_by_one, *together], setup.images)
    yield f"`detect`, {len(concepts)} concepts", competing, "one concept", one
    yield f"`find_each`, {len(setup.concepts)} concepts", each, "one concept", one
    yield f"`find` on one scene, {len(setup.concepts)} times", apart, "one concept", one


def large_images(setup: Setup) -> Iterator[Row]:
    """Time `find` in 12-megapixel JPEGs against small copies of them."""
    random, pairs = np.random.default_rng(0), []
    for number, image in enumerate(setup.images[:8]):
        pairs.append([setup.scratch / f"{size} {number}.jpg" for size in ("large", "small")])
        noise = random.integers(-6, 7, (3000, 4000, 1), np.int16)  # A sensor's noise makes a photograph's file large.
        large = np.asarray(read_image(image).rgb.resize((4000, 3000))) + noise
        (photograph := read_image(large.clip(0, 255).astype(np.uint8)).rgb).save(pairs[-1][0], quality=92)
        photograph.resize((500, 375)).save(pairs[-1][1], quality=92)
    large_ms, small_ms = in_turns([lambda pair: setup.find(pair[0]), lambda pair: setup.find(pair[1])], pairs)
    yield f"`find`, 12 megapixels in {pairs[0][0].stat().st_size / 1e6:.1f} MB", large_ms, "500 x 375", small_ms


def small_objects(setup: Setup) -> Iterator[Row]:
    """Time a search for tiny objects that stops early against one of every tile, and count what each finds."""
    random, cases = np.random.default_rng(0), []
    cut_outs = data.coins()[16:72, 306:364], data.chelsea()[10:298, 60:390], data.coffee()[16:300, 168:412]
    for number, cut_out in enumerate(read_image(cut_out).rgb for cut_out in cut_outs[:FRAMES]):
        first, frame = (mosaic(setup.images, 2 + number, random) for _ in range(2))
        concept = setup.model.concept([(first, box) for box in scatter(first, cut_out, 3, random)])
        cases.append((file := setup.scratch / f"frame {number}.jpg", concept, scatter(frame, cut_out, OBJECTS, random)))
        frame.save(file, quality=92)
    counts, searcher, config = np.zeros((2, 2), int), setup.model._method.top_down, setup.model.config
    every_tile = replace(config, tiling=replace(config.tiling, min_ranked_tiles=10**6))

    def search(every: bool, file: Path, concept: popout.Concept, true: np.ndarray) -> None:
        with patch.object(searcher, "config", every_tile) if every else nullcontext():
            boxes = setup.model.find(file, concept).boxes
        counts[int(every)] += (iou(true, boxes.xyxy) > 0.5).any(1).sum(), len(boxes)

    ours, theirs = in_turns([lambda case: search(False, *case), lambda case: search(True, *case)], cases, 0)
    found = [f"{hits} of {FRAMES * OBJECTS} found in {boxes} boxes" for hits, boxes in counts]
    yield f"`find`, 30-pixel objects in 12 megapixels: {found[0]}", ours, f"every tile: {found[1]}", theirs


def dask_worker(setup: Setup) -> Iterator[Row]:
    """Time the encoder in a Dask worker, whose nanny sets MALLOC_TRIM_THRESHOLD_, against this process."""
    from distributed import Client

    with Client(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:

        def remote(image: Path) -> None:
            client.submit(encode_in_worker, image, setup.device, torch.get_num_threads(), pure=False).result()

        there, here = in_turns([remote, setup.model.encode], setup.images, 2)
    yield "`encode` in a Dask worker", there, "the library", here


def interfaces(setup: Setup) -> Iterator[Row]:
    """Time `annotate` and the HTTP server against the library, for one image."""
    model, folder, images = setup.model, setup.folder(5), sorted(setup.folder(5).iterdir())
    outs = (setup.scratch / f"labels {number}" for number in count())

    def library(_: object) -> None:
        list(model.find_many(images, setup.concept))

    def annotate(_: object) -> None:
        popout.annotate(folder, next(outs), examples=setup.saved, device=setup.device)

    with local_server(setup.scratch / "server", "--concepts", setup.saved, "--device", setup.device) as server:

        def post(image: Path) -> None:
            server.post("localise", {"image": image.read_bytes(), "concept": "one"}).raise_for_status()

        def served(_: object) -> None:
            with ThreadPoolExecutor(CLIENTS * (1 if setup.device == "cpu" else 6)) as pool:
                list(pool.map(post, images))

        own, labelled, http = (ms / len(images) for ms in in_turns([library, annotate, served], [0, 1], 0))
    yield f"`annotate`, an image of {len(images)}", labelled, "the library", own
    yield "HTTP `localise` under load, an image", http, "the library", own


COMPARISONS = (against_dino, many_concepts, large_images, small_objects, dask_worker, interfaces, against_owlvit)
