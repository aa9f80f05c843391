"""Make the guides' pictures by running their commands on generated scenes: python -m examples.guide_pictures docs"""

import contextlib
import io
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps
from skimage import data

from benchmarks import browsers
from popout.data.sample import write_sample
from popout.structures.drawing import captioned

PANEL = (320, 240)
CLASS_COLOURS = {"cat": "#ffd23c", "coin": "#3cdcff", "cup": "#ff78c8", "face": "#3cff78"}


def run(command: str) -> None:
    """Run one popout command, as it is typed in a guide."""
    print("$ popout", command, flush=True)
    subprocess.run([sys.executable, "-m", "popout", *command.split()], check=True)


def labelling() -> dict[str, Image.Image]:
    """Label three scenes from the boxes of three others, and draw the exported COCO file."""
    write_sample(Path("sample"), 9)
    for folder in ("photos", "examples"):
        Path(folder).mkdir()
    for example, photo in (("0000", "0004"), ("0001", "0006"), ("0002", "0008")):
        shutil.copy(f"sample/JPEGImages/{example}.jpg", "examples")
        shutil.copy(f"sample/Annotations/{example}.xml", "examples")
        shutil.copy(f"sample/JPEGImages/{photo}.jpg", "photos")
    run("annotate photos --examples examples --out labels")
    coco = json.loads(Path("labels/annotations.json").read_bytes())
    names = {category["id"]: category["name"] for category in coco["categories"]}
    panels: dict[str, Image.Image] = {}
    for image in coco["images"]:
        panels[f"photos/{image['file_name']}"] = picture = Image.open(Path("photos", image["file_name"]))
        pen = ImageDraw.Draw(picture)
        for box in (box for box in coco["annotations"] if box["image_id"] == image["id"]):
            (x, y, width, height), name = box["bbox"], names[box["category_id"]]
            pen.rectangle((x, y, x + width, y + height), outline=CLASS_COLOURS[name], width=3)
            font = ImageFont.load_default(18)
            pen.text((x + 5, y + 3), name, CLASS_COLOURS[name], font, stroke_width=2, stroke_fill="black")
    return panels


def searching() -> dict[str, Image.Image]:
    """Save one coin as a concept, and search two photographs with it."""
    Path("search").mkdir()
    coins = Image.fromarray(data.coins()).convert("RGB")
    coins.save("search/coins.jpg", quality=95)
    Image.fromarray(data.chelsea()).save("search/cat.jpg", quality=95)
    run("concept coin.concept --like search/coins.jpg@181,104,228,146")
    run("find search --concept coin.concept --out found")
    ImageDraw.Draw(coins).rectangle((181, 104, 228, 146), outline=(60, 140, 255), width=3)
    return {
        "The exemplar: one box": coins,
        "find: every coin": Image.open("found/coins.jpg.popout.png"),
        "find: no coin here": Image.open("found/cat.jpg.popout.png"),
    }


def adapting() -> dict[str, Image.Image]:
    """Index a fixed camera's frames, and discover in a later frame before and after."""
    Path("frames").mkdir()
    scene, random = data.coffee()[::2, ::2], np.random.default_rng(0)
    for number in range(8):
        frame = scene * random.uniform(0.9, 1) + random.normal(0, 2, scene.shape)
        Image.fromarray(frame.clip(0, 255).astype(np.uint8)).save(f"frames/{number}.jpg", quality=95)
    later, outline = Image.fromarray(scene), Image.new("L", (40, 40))
    ImageDraw.Draw(outline).ellipse((0, 0, 39, 39), 255)
    later.paste(Image.fromarray(data.coins()).crop((306, 16, 364, 72)).resize(outline.size), (250, 140), outline)
    later.save("later.jpg", quality=95)
    run("index frames --out my_model")
    run("discover later.jpg --out before")
    run("discover later.jpg --model my_model --out after")
    return {
        "One of eight indexed frames": Image.open("frames/0.jpg"),
        "A later frame, with the bundled model": Image.open("before/later.jpg.popout.png"),
        "The same, with the adapted model": Image.open("after/later.jpg.popout.png"),
    }


def editing(file: Path) -> None:
    """Draw one box on a photograph in `popout label`, and save a screenshot with the suggestions. It needs Chromium."""
    Path("coins").mkdir()
    for number in range(3):
        Image.fromarray(data.coins()).rotate(90 * number, expand=True).save(f"coins/coins_{number}.jpg", quality=95)
    with browsers.labelling(Path("coins"), Path("edited")) as address, browsers.start("chromium", Path.cwd()) as driver:
        user = browsers.Hands(driver)
        driver.set_window_size(1060, 800)
        user.visit(address)
        user.drag(181, 104, 228, 146)
        user.type_name("coin")
        user.until(lambda: len(user.boxes()) > 1, 600)
        user.rested()
        user.click("#zoom")
        Image.open(io.BytesIO(driver.get_screenshot_as_png())).convert("RGB").save(file, quality=82)


def save_row(panels: dict[str, Image.Image], file: Path) -> None:
    """Save pictures side by side, each under its caption."""
    row = [np.asarray(captioned(ImageOps.pad(picture, PANEL), title)) for title, picture in panels.items()]
    Image.fromarray(np.hstack([np.pad(panel, ((0, 0), (2, 2), (0, 0))) for panel in row])).save(file, quality=80)


if __name__ == "__main__":
    out = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as work, contextlib.chdir(work):
        for name, guide in (("labelled", labelling), ("found", searching), ("adapted", adapting)):
            save_row(guide(), out / f"{name}.jpg")
        editing(out / "editor.jpg")
