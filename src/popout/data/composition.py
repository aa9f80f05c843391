"""Scenes composed from the training images, for what photographs of people and pets seldom show.

They hold many alike, small or touching things, of classes that exist nowhere else, in odd colours and light. Scenes
come in families that share a background, a look and a few classes, as the frames of one camera or microscope do.
"""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from popout.data.dataset import MIN_CLASS_IMAGES, Record
from popout.io.files import file_sha256
from popout.io.images import read_image
from popout.io.labels.entry import Instance, whole_pixels
from popout.io.progress import track
from popout.structures.boxes import area, intersection

SIZE = (448, 336)  # The width and height of a scene, at 16 pixels a cell.
PIECE = 128  # Pixels along the longer side of a cut-out.
FAMILY = MIN_CLASS_IMAGES  # Scenes of a family that show all of its classes.
MAX_INSTANCES = 160  # The most instances of one class in a scene.

Random = np.random.Generator


@dataclass(frozen=True)
class SyntheticClass:
    """A class that exists only in one family of composed scenes."""

    label: str  # FAMILY/NUMBER/ORIGIN, where ORIGIN is the class that it was cut from, if any
    pieces: list[Image.Image]  # The RGBA cut-outs that its instances are copies of.
    side: float  # The side of a typical instance, in pixels.
    spread: float  # The standard deviation of the logarithm of an instance's size.
    turn: float  # The largest rotation, in degrees either way.
    fill: float  # About the share of a scene that its instances cover.


def compose(records: list[Record], families: int, folder: Path) -> list[Record]:
    """Write this many `families` of scenes and their instance masks into `folder`, and return their records."""
    sources = sorted(records, key=lambda record: record.key)
    objects: dict[str, list[tuple[Record, Instance]]] = {}
    for record in sources:
        for instance in record.instances or []:
            if not instance.difficult and area(np.array(instance.xyxy)) >= 40**2:
                objects.setdefault(instance.label, []).append((record, instance))
    composed = []
    for family in track(range(families if sources else 0), "Composing scenes"):
        random = np.random.default_rng(family)
        backdrop = sources[random.integers(len(sources))]
        unseen = sorted(set(objects) - {instance.label for instance in backdrop.instances or []})
        origins = [str(label) for label in random.permutation(unseen)[:3]] + [""] * 3
        classes: list[SyntheticClass] = []
        look_alikes, shape = random.random() < 0.45, int(random.integers(2**31))
        for number in range(random.integers(1 + look_alikes, 4)):
            origin = origins[number] if not look_alikes and random.random() < 0.5 else ""
            if origin:
                pieces = _cut_outs(objects[origin], random)
            elif look_alikes and classes:
                pieces = [
                    _look_alike(
                        classes[0].pieces[0], _random_shape(sources, np.random.default_rng(shape), random), random
                    )
                ]
            else:
                pieces = [_random_shape(sources, np.random.default_rng(shape + number), random)]
            side = np.exp(random.uniform(np.log(36 if origin else 24), np.log(130)))
            fill = random.uniform(0.3, 1.1) if number == 0 and random.random() < 0.55 else random.uniform(0.01, 0.1)
            turn = random.choice([5, 5, 20, 180] if origin else [5, 180, 180])
            classes.append(
                SyntheticClass(
                    f"{family}/{number}/{origin}", pieces, side, random.uniform(0.03, 0.22), float(turn), fill
                )
            )
        photograph, shared = read_image(backdrop.path).rgb, int(random.integers(2**31))
        for number in range(FAMILY + 1):  # the last scene lacks a class, so that "not here" is learnt on its background
            lacking = int(random.integers(len(classes))) if number == FAMILY else None
            shown = [synthetic for i, synthetic in enumerate(classes) if i != lacking]
            image, owners, instances = _scene(photograph, shown, np.random.default_rng(shared), random)
            path = folder / f"{family}-{number}.jpg"
            image.save(path, quality=85)
            owners.save(path.with_suffix(".png"))
            key = file_sha256(path)[:32]
            composed.append(Record(str(path), key, key, *SIZE, "train", instances, str(path.with_suffix(".png"))))
    return composed


def _cut_outs(objects: list[tuple[Record, Instance]], random: Random) -> list[Image.Image]:
    """Cut one object, or several of one class, from their backgrounds by GrabCut."""
    pieces = []
    for i in random.permutation(len(objects))[: random.choice([1, 6])]:
        record, instance = objects[i]
        crop = ImageOps.contain(read_image(record.path).rgb.crop(whole_pixels(instance.xyxy)), (PIECE, PIECE))
        x, y = np.meshgrid(*(np.linspace(-1, 1, side) for side in crop.size))
        labels = np.select(
            [x**2 + y**2 < 0.1, x**2 + y**2 < 0.8, x**4 + y**4 < 1],
            [cv2.GC_FGD, cv2.GC_PR_FGD, cv2.GC_PR_BGD],
            cv2.GC_BGD,
        ).astype(np.uint8)
        if min(crop.size) >= 16:
            cv2.setRNGSeed(0)
            cv2.grabCut(np.asarray(crop), labels, None, None, None, 2, cv2.GC_INIT_WITH_MASK)
        alpha = Image.fromarray(255 * (labels % 2 | (x**2 + y**2 < 0.3)).astype(np.uint8))
        crop.putalpha(alpha.filter(ImageFilter.MedianFilter(7)).filter(ImageFilter.GaussianBlur(1)))
        pieces.append(crop)
    return pieces


def _random_shape(sources: list[Record], shape: Random, random: Random) -> Image.Image:
    """Make an object of no class: a piece of a photograph in a plain shape, perhaps blurred, shaded or rimmed."""
    size = (PIECE, int(PIECE * min(1, shape.uniform(0.25, 2))))
    piece = _excerpt(
        read_image(sources[random.integers(len(sources))].path).rgb, size, random.uniform(0.05, 0.5), random
    )
    piece = piece.filter(ImageFilter.GaussianBlur(float(random.choice([0, 0, 3, 15]))))
    x, y = np.meshgrid(*(np.linspace(-1.03, 1.03, side) for side in size))
    power, lobes = shape.choice([2, 2, 2, 3, 10]), shape.integers(3, 8)
    wobble = 1 + shape.choice([0, 0.03, 0.15]) * (1 + np.sin(lobes * np.arctan2(y, x)))
    radius = (np.abs(x) ** power + np.abs(y) ** power) ** (1 / power) * wobble
    shade = 1 + random.uniform(-0.4, 0.4) * np.cos(radius * random.uniform(2, 7))
    shade *= np.where(radius > 0.92, random.uniform(0.5, 1.1), 1)
    pixels = np.dstack([np.asarray(piece) * shade[..., None], 255 * (1 - radius) * 40])
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def _look_alike(first: Image.Image, other: Image.Image, random: Random) -> Image.Image:
    """Return `first` in another colour, or partly or wholly with the surface of `other`."""
    pixels, face = np.asarray(first, np.float32), np.asarray(other)
    if random.random() < 0.5:
        shift = random.normal(size=3)
        pixels[..., :3] += shift / np.linalg.norm(shift) * random.uniform(35, 80)
    x, y = np.meshgrid(*(np.linspace(-1, 1, side) for side in first.size))
    replaced = x**2 + y**2 < random.choice([0, 0.3, 2] if (pixels != np.asarray(first)).any() else [0.3, 2])
    return Image.fromarray(np.where(replaced[..., None], face, pixels).clip(0, 255).astype(np.uint8))


def _excerpt(image: Image.Image, size: tuple[int, int], share: float, random: Random) -> Image.Image:
    sides = np.array(size) * share * min(image.width / size[0], image.height / size[1])
    corner = random.random(2) * (image.size - sides).clip(0)
    return image.resize(size, Image.Resampling.BICUBIC, (*corner, *np.minimum(corner + sides, image.size)))


def _scene(
    photograph: Image.Image, classes: list[SyntheticClass], shared: Random, random: Random
) -> tuple[Image.Image, Image.Image, list[Instance]]:
    """Return a scene, a picture of which instance (from 1) shows at each pixel, and the instances.

    `shared` draws what a family has in common, and `random` what changes from scene to scene.
    """
    share, blur = [(0.9, 0), (0.3, 0), (0.15, 2), (0.5, 60)][shared.integers(4)]
    overlap, in_rows, opacity = (
        shared.choice([0.02, 0.15, 0.3]),
        shared.random() < 0.2,
        shared.choice([1, 1, 1, 0.7]),
    )
    image = _excerpt(photograph, SIZE, share, random).filter(ImageFilter.GaussianBlur(blur))
    instances: list[Instance] = []
    taken, owners = np.zeros((0, 4)), Image.new("L", SIZE)
    for synthetic in classes[::-1]:  # the first class may be a crowd, and takes the room that is left
        count = int(
            np.clip(synthetic.fill * random.uniform(0.6, 1.4) * SIZE[0] * SIZE[1] / synthetic.side**2, 1, MAX_INSTANCES)
        )
        pitch = synthetic.side * random.uniform(0.95, 1.15)
        for _ in range(count):
            piece = _vary(synthetic, opacity, random)
            centres = random.random((30, 2)) * SIZE
            if in_rows:
                centres = np.minimum((centres // pitch + 0.5) * pitch, SIZE)
            corners = (centres - np.array(piece.size) / 2).round()
            tries = np.hstack([corners, corners + piece.size])
            smaller = np.minimum(area(tries)[:, None], area(taken))
            free = tries[(intersection(tries, taken) <= (0.25 if in_rows else overlap) * smaller).all(1)]
            if len(free):
                corner = (int(free[0, 0]), int(free[0, 1]))
                image.paste(piece, corner, piece)
                owners.paste(len(taken) + 1, corner, piece.getchannel("A").point(lambda value: 255 * (value > 90)))
                taken, shown = np.vstack([taken, free[0]]), free[0].clip(0, SIZE * 2)
                instances.append(
                    Instance(synthetic.label, tuple(shown.tolist()), bool(area(shown) < 0.55 * area(free[0])))
                )
    light = np.exp(random.normal(0, 0.06) + random.normal(0, 0.025, 3))
    image = Image.fromarray((np.asarray(image) * light).clip(0, 255).astype(np.uint8))
    return _restyle(image, shared), owners, instances


def _vary(synthetic: SyntheticClass, opacity: float, random: Random) -> Image.Image:
    piece = synthetic.pieces[random.integers(len(synthetic.pieces))]
    sides = synthetic.side * np.exp(random.normal(0, synthetic.spread) + random.normal(0, synthetic.spread / 2, 2))
    size = (np.array(piece.size) / np.sqrt(piece.width * piece.height) * sides).clip(4, 300).astype(int)
    piece = ImageEnhance.Brightness(piece.resize(size.tolist())).enhance(random.uniform(0.88, 1.12))
    piece = ImageOps.mirror(piece) if random.random() < 0.5 else piece
    piece = piece.rotate(random.uniform(-synthetic.turn, synthetic.turn), Image.Resampling.BILINEAR, expand=True)
    piece = piece.crop(piece.getchannel("A").point(lambda value: 255 * (value > 100)).getbbox())
    piece.putalpha(piece.getchannel("A").point(lambda value: int(value * opacity)))
    return piece


def _restyle(image: Image.Image, shared: Random) -> Image.Image:
    """Imitate another sensor: wash out, tint or grey the image, and soften it as zooming into a tile does."""
    if shared.random() < 0.5:
        tint = Image.new(
            "RGB", SIZE, tuple((shared.uniform(40, 230) + shared.normal(0, 20, 3)).clip(0, 255).astype(int).tolist())
        )
        image = Image.blend(ImageEnhance.Color(image).enhance(shared.choice([0, 0.5, 1])), tint, shared.uniform(0, 0.6))
    return image.filter(ImageFilter.GaussianBlur(float(shared.choice([0, 0, 0.7, 1.3]))))
