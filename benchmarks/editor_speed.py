"""Time the editor as a user meets it, in headless Chromium: python -m benchmarks.editor_speed [--model fast]

Times run from the browser's input event to the frame that shows its result, on scikit-image's photographs.
"""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from PIL import Image
from selenium.webdriver import Keys
from skimage import data

from benchmarks.browsers import Hands, labelling, start

COINS = [(45, 55), (215, 52), (103, 125), (155, 50), (45, 125)]  # Points on five of them.
PARTS = {"8 coins": (0, 0, 245, 160), "24 coins, which need tiles": (0, 0, 384, 303)}
# It sets `took` to the milliseconds from the last key or click to the first frame in which a condition holds.
STOPWATCH = """
window.took = null;
let began;
for (const kind of ["keydown", "pointerup"]) addEventListener(kind, (event) => began = event.timeStamp, true);
const look = () => (CONDITION) ? took = performance.now() - began : requestAnimationFrame(look);
look();
"""
# It moves the pointer once in each of 120 frames, and gives the milliseconds between them.
DRAG = """
const [done, box] = [arguments[0], document.querySelectorAll("#boxes rect")[250].getBoundingClientRect()];
const times = [], at = (i) => ({clientX: box.x + box.width / 2 + i, clientY: box.y + box.height / 2, pointerId: 1});
stage.dispatchEvent(new PointerEvent("pointerdown", at(0)));
requestAnimationFrame(function move(now) {
  stage.dispatchEvent(new PointerEvent(times.push(now) < 120 ? "pointermove" : "pointerup", at(times.length)));
  times.length < 120 ? requestAnimationFrame(move) : done(times.slice(1).map((time, i) => time - times[i]));
});
"""


def timed(user: Hands, action: Callable[[], None], condition: str) -> float:
    """Return the seconds from an action until a condition in JavaScript holds."""
    user.run(STOPWATCH.replace("CONDITION", condition))
    action()
    return user.until(lambda: user.run("return took")) / 1000


def working(user: Hands, work: Path, model: str, part: tuple[int, int, int, int]) -> dict[str, float]:
    """Time clicks, a class's first suggestions, and going on to the next image."""
    (folder := work / "coins").mkdir()
    for number in range(4):
        Image.fromarray(data.coins()).crop(part).rotate(90 * number, expand=True).save(folder / f"{number}.png")
    boxes = "document.querySelectorAll('#boxes rect{}').length > 0"
    with labelling(folder, work / "coins-out", "--model", model) as address:
        user.visit(address)
        clicks = []
        for point in COINS:  # The first one waits for the model to load.
            clicks.append(timed(user, partial(user.point, *point), boxes.format("")))
            user.press(Keys.ESCAPE, "u")
        user.rested()
        user.drag(181, 104, 228, 146)
        first = timed(user, partial(user.type_name, "coin"), boxes.format(".suggested"))
        nexts = []
        for _ in range(3):
            user.rested()
            other = f"file.textContent != '{user.text('#file')}' && pictures.firstChild?.complete"
            nexts.append(timed(user, partial(user.press, Keys.ENTER), f"{other} && {boxes.format('.suggested')}"))
    return {"click": statistics.median(clicks[1:]), "first suggestions": first, "next image": statistics.median(nexts)}


def at_scale(user: Hands, work: Path, model: str) -> dict[str, float]:
    """Time the start on 10,000 images, and the frames of a drag among 500 boxes."""
    (folder := work / "many").mkdir()
    Image.fromarray(data.astronaut()).save(first := folder / "00000.jpg")
    for number in range(1, 10_000):
        (folder / f"{number:05d}.jpg").hardlink_to(first)
    began = time.perf_counter()
    with labelling(folder, work / "many-out", "--model", model) as address:
        user.visit(address)
        opening = time.perf_counter() - began

    (folder := work / "crowd").mkdir()
    (folder / first.name).hardlink_to(first)
    places = [[5 + 20 * (i % 25), 5 + 25 * (i // 25), 16, 20] for i in range(500)]
    boxes = [{"id": i, "image_id": 1, "category_id": 1, "bbox": place} for i, place in enumerate(places)]
    images, classes = [{"id": 1, "file_name": first.name}], [{"id": 1, "name": "thing"}]
    (labels := folder / "coco.json").write_text(
        json.dumps({"images": images, "annotations": boxes, "categories": classes})
    )
    with labelling(folder, work / "crowd-out", "--model", model, "--labels", str(labels), "--finished") as address:
        user.visit(address)
        user.rested()
        frames = sorted(user.driver.execute_async_script(DRAG))
    return {"10,000 images": opening, "median frame": frames[60] / 1000, "95th percentile frame": frames[113] / 1000}


def main() -> None:
    """Print each time in seconds."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="accurate")
    model = parser.parse_args().model
    runs: dict[str, Callable[..., dict[str, float]]] = {
        name: partial(working, part=part) for name, part in PARTS.items()
    }
    for title, run in (runs | {"at scale": at_scale}).items():
        with tempfile.TemporaryDirectory() as work, start("chromium", Path(work)) as driver:
            times = run(Hands(driver), Path(work), model)
        print(f"{title}: {', '.join(f'{name} {seconds:.3f}' for name, seconds in times.items())}", flush=True)


if __name__ == "__main__":
    main()
