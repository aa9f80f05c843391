"""Time popout beside its peers, and then through each interface, file to result: python -m benchmarks.speed FOLDER"""

import argparse
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

import popout
from benchmarks.peers import COMPARISONS
from benchmarks.setup import Setup
from benchmarks.timing import Work, in_turns, peak_megabytes, run
from popout.backbones.precision import choose_precision
from popout.io.images import read_image
from popout.io.terminal import print_error
from popout.training.bottom_up.adapt import adapt
from serving.local import COMMAND, local_server


def report(name: str, work: Work, inputs: Sequence[Any], warm: int = 1, own: bool = True) -> None:
    """Print a row with the median time of `work` on the `inputs`, and the peak memory as `peak_megabytes` has it."""
    with peak_megabytes(own) as peak:
        (ms,) = in_turns([work], inputs, warm)
    print(f"| {name} | {ms:.0f} | {peak[0] or ''} |", flush=True)


def library(setup: Setup) -> None:
    """Time each verb in this process."""
    model, images, concept = setup.model, setup.images, setup.concept
    report("`find`", setup.find, images, len(images))
    report("`find`, with the full-size map", lambda image: setup.find(image).saliency, images)
    report("`identify`", lambda image: model.identify(image, concept), images)
    report("`discover`", model.discover, images)
    report("`discover`, 1,000 boxes", lambda image: model.discover(image, 1000, 0), images[:15])
    report("`concept`, 16 exemplars", lambda _: model.concept(images[-16:]), images[:3])
    sixteen, frame = model.concept(images[-16:]), setup.scratch / "frame.jpg"
    report("`find`, 16 exemplars", lambda image: model.find(image, sixteen), images[:15])
    read_image(images[0]).rgb.resize((1920, 1080)).save(frame)
    small = model.concept([(frame, (900, 500, 930, 530))])
    report("`find`, a 30-pixel piece of a 1920 x 1080 frame", lambda image: model.find(image, small), [frame], 0)
    adapt(images, setup.scratch / "paper", "paper", setup.device, print_error)
    for name, source in (("within the image", "paper"), ("with a corpus", setup.scratch / "paper")):
        report(f"`paper`'s `discover`, {name}", popout.load(source, setup.device).discover, images[:15])


def commands(setup: Setup) -> None:
    """Time the command line, its start included."""

    def command(name: str, *arguments: object) -> None:
        report(name, lambda _: run(*COMMAND, *arguments, "--device", setup.device), [0], 0, own=False)

    report("`popout --help`", lambda _: run(*COMMAND, "--help"), range(5), own=False)
    for times in (1, 10):
        folder, size = setup.folder(times), f"{times * len(setup.images)} images"
        command(f"`popout find`, {size}", "find", folder, "--concept", setup.saved / "one.concept")
        command(f"`popout annotate` from nothing, {size}", "annotate", folder, "--out", setup.scratch / size)
    command(f"`popout index`, {len(setup.images)} images", "index", setup.folder(1), "--out", setup.scratch / "index")


def server(setup: Setup) -> None:
    """Time the server's start, and one client's requests."""
    starting, started = local_server(setup.scratch / "alone", "--concepts", setup.saved, "--device", setup.device), []
    with ExitStack() as stack:
        report("Server start", lambda _: started.append(stack.enter_context(starting)), [0], 0, own=False)
        client = popout.Client(started[0].url, started[0].key)
        report("HTTP `localise`, one client", lambda image: client.find(image, concept="one"), setup.images, own=False)
        report("HTTP `proposals`, one client", client.discover, setup.images, own=False)


def main() -> None:
    """Run the parts that the command line chooses, and print Markdown tables."""
    parts: dict[str, Any] = {part.__name__: part for part in (library, commands, server, *COMPARISONS)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of photographs")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--images", type=int, default=40, help="to time most kinds of work on")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        setup, chosen = (
            Setup(given.folder, Path(scratch), given.device, given.images),
            [parts[name] for name in given.only],
        )
        print(f"{setup.model}, {choose_precision(setup.model.device)}, {torch.get_num_threads()} threads")
        print("\n| Work | Median ms | Peak MB |\n|---|---|---|")
        for part in (part for part in chosen if part not in COMPARISONS):  # first, or the peers would count as memory
            part(setup)
        print("\n| popout | ms | Against | ms | Ratio |\n|---|---|---|---|---|")
        for name, ours, peer, theirs in (row for part in chosen if part in COMPARISONS for row in part(setup)):
            print(f"| {name} | {ours:.0f} | {peer} | {theirs:.0f} | {theirs / ours:.2f} |", flush=True)


if __name__ == "__main__":
    main()
