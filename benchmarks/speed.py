"""Time each verb, file to answer, through the API, the command line and HTTP: python -m benchmarks.speed FOLDER"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path

import requests
import torch

import popout
from popout.files import write_whole
from popout.folders import list_images
from popout.images import read_image
from popout.indexing.adapt import adapt
from popout.manifest import BUNDLED
from popout.report import complain
from popout.serving.launcher import serving

IMAGES = 40


def report(name: str, work: Callable[[Path], object], images: Sequence[Path]) -> None:
    work(images[0])
    times = []
    for image in images:
        start = time.perf_counter()
        work(image)
        times.append(time.perf_counter() - start)
    print(f"| {name} | {1000 * statistics.median(times):.0f} |", flush=True)


def time_library(images: list[Path], scratch: Path) -> None:
    model = popout.load()
    concepts = [model.concept(images[i : i + 4]) for i in range(20)]
    concepts[0].save(scratch / "four.concept")
    for image in images:  # the first image of each shape pays for setting up its kernels
        model.discover(image)
    report("`find`", lambda image: model.find(image, concepts[0]), images)
    report("`find`, with the full-size map", lambda image: model.find(image, concepts[0]).saliency, images)
    report(
        "`find`, 20 concepts", lambda image: [model.find(s, c) for s in [model.encode(image)] for c in concepts], images
    )
    report("`identify`", lambda image: model.identify(image, concepts[0]), images)
    report("`discover`", model.discover, images)
    report("`discover`, 1,000 boxes", lambda image: model.discover(image, 1000, 0), images[:10])
    report("`concept`, 16 exemplars", lambda _: model.concept(images[:16]), images[:3])
    large, frame = scratch / "large.jpg", scratch / "frame.jpg"
    for path, size in ((large, (4000, 3000)), (frame, (1920, 1080))):
        read_image(images[0]).rgb.resize(size).save(path)
    small = model.concept([(frame, (900, 500, 930, 530))])
    report("`find`, 12 megapixels", lambda image: model.find(image, concepts[0]), [large] * 5)
    report("`find`, 30-pixel objects in 1920 x 1080", lambda image: model.find(image, small), [frame] * 2)
    for image in images:
        write_whole(scratch / "folder" / image.name, image.read_bytes())
    runs = (scratch / f"labels {number}" for number in count())
    report(f"`annotate`, from nothing, {IMAGES} images", lambda f: popout.annotate(f, next(runs)), [scratch / "folder"])
    adapt(images, scratch / "paper", "paper", "auto", complain)
    for name, source in (("within the image", "paper"), ("with a corpus", scratch / "paper")):
        report(f"`paper`'s `discover`, {name}", popout.load(source).discover, images[:15])


def time_command(images: list[Path], scratch: Path) -> None:
    def run(*arguments: object) -> None:
        subprocess.run([sys.executable, "-m", "popout", *map(str, arguments)], check=True, capture_output=True)

    report("`popout --help`", lambda _: run("--help"), images[:5])
    report(
        "`popout find`, cold, one image",
        lambda image: run("find", image, "--concept", scratch / "four.concept"),
        images[:3],
    )
    report(
        f"`popout find`, cold, {len(images)} images",
        lambda _: run("find", *images, "--concept", scratch / "four.concept"),
        images[:1],
    )


def time_server(images: list[Path], scratch: Path) -> None:
    start = time.perf_counter()
    with serving(BUNDLED, scratch / "server", 0, scratch) as server, requests.Session() as session:
        print(f"| Server start | {1000 * (time.perf_counter() - start):.0f} |")
        session.trust_env, session.headers["Authorization"] = False, f"Bearer {server.key}"

        def post(endpoint: str, image: Path, **fields: str) -> None:
            session.post(
                f"{server.url}/predictions/{endpoint}", fields, files={"image": image.read_bytes()}
            ).raise_for_status()

        report("HTTP `localise`, named concept", lambda image: post("localise", image, concept="four"), images)
        report("HTTP `proposals`", lambda image: post("proposals", image), images)


if __name__ == "__main__":
    photographs = list_images([Path(sys.argv[1])])[:IMAGES]
    if len(photographs) < IMAGES:
        sys.exit(f"the benchmark needs a folder of {IMAGES} or more photographs")
    print(f"{popout.load()}, {torch.get_num_threads()} threads\n\n| Work | Median ms |\n|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for part in (time_library, time_command, time_server):
            part(photographs, Path(folder))
