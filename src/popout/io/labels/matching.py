"""Finding the image that a label means. Labels that name a folder never go to an image in another one."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path, PurePosixPath, PureWindowsPath

from popout.io.files import file_sha256
from popout.io.labels.names import distinctive, folded, most_held_out, split_named

Key = tuple[str, ...]  # The distinctive folder names of a path, and then its file name.
# Label Studio puts 8 hexadecimal digits before a file's name. A date or a counter is not such a prefix.
HASH_PREFIX = re.compile(r"(?!(?:19|20)\d\d[01]\d[0-3]\d|0000)[0-9a-f]{8}(?:-|__)")
UPLOAD_FOLDER = re.compile(r"\A(?:.*/)?upload/(?:\d+/)?(?=[^/]+\Z)")
HOME_FOLDER = re.compile(r"\A(?:[A-Za-z]:)?/(?:(?:Users|home)/[^/]+/)?")
MAX_CANDIDATES = 64  # More images of one name than this are called ambiguous without comparing them.


class ImageIndex:
    """The images that labels may mean: the `own` ones below `root`, and failing those the ones `elsewhere`.

    With `trust_own` off, an own image has no better claim than the others unless it lies right where the label says.
    That suits a lone label file, which may lie among unrelated images in Downloads.
    """

    def __init__(self, root: Path, own: Sequence[Path], elsewhere: Sequence[Path], trust_own: bool = True) -> None:
        self._root, self._own, self._trust_own = root, set(own), trust_own
        self._by_name, self._by_ending = defaultdict[str, list[Path]](list), dict[str, dict[Key, list[Path]]]()
        for image in dict.fromkeys([*own, *elsewhere]):
            for name in {_plain(image.name), _plain(image.stem)}:
                self._by_name[name].append(image)
        folders = {_folder_key(parent) for parent in {image.parent for image in own}}
        self._own_folders = {key[:length] for key in folders for length in range(1, len(key) + 1)}

    def has_name(self, name: str) -> bool:
        """Tell whether any image has this file name, with or without its suffix."""
        return _plain(name) in self._by_name

    def named(self, file: Path, name: str, split: str | None = None) -> tuple[int, list[Path]]:
        """Return the images that `file` may mean by the path `name`, after a rank that is 0 for the surest match.

        Several images come back only if neither their spelling, their `split` nor their content tells them apart.
        """
        name = name.replace("\\", "/")
        stated = _absolute(file.parent / name)
        rank, images = _first(self._candidates(file.parent, name, [name]))
        return rank, self._narrowed(images, stated, name, split)

    def listed(self, file: Path, name: str) -> list[Path]:
        """Return every image that a line of the split list `file` may mean."""
        name = name.replace("\\", "/")
        return _first(self._candidates(file.parent, name, [name]))[1]

    def beside(self, file: Path, hint: str, shared: Path) -> tuple[int, list[Path]]:
        """Like `named`, for a file that is named after its image. `shared` is the folder of all the label files."""
        *folders, _ = file.relative_to(self._root).parts
        names = ["/".join([*folders, file.stem])]
        layout = next((i for i, name in enumerate(folders) if not distinctive(name) or split_named(name)), None)
        if layout is not None and layout <= len(shared.relative_to(self._root).parts):
            names.append("/".join([*folders[layout:], file.stem]))  # The folders above only wrap the export.
        rank, images = _first(self._candidates(file.parent, file.stem, names, any_own=layout is None))
        mirror = Path(*("images" if part == "labels" else part for part in _absolute(file).parts))  # As in Ultralytics.
        images = self._narrowed(images, _absolute(file).with_suffix(""), PureWindowsPath(hint).name, None)
        return rank, [image for image in images if _absolute(image).parent == mirror.parent] or images

    def _candidates(self, folder: Path, here: str, names: list[str], any_own: bool = False) -> Iterator[list[Path]]:
        """Yield the images that fit, by ever looser rules. `here` is relative to `folder`, and `names` to anywhere."""
        scope, stated = _folder_key(folder), _absolute(folder / here)
        # Labels that lie with images mean those, and not namesakes in the folder next door.
        scope = scope if scope in self._own_folders else ()

        def own_then_others(images: list[Path]) -> Iterator[list[Path]]:
            if len(images) > MAX_CANDIDATES:
                yield images
            own = [i for i in images if i in self._own and _folder_key(i.parent)[: len(scope)] == scope]
            others = [image for image in images if image not in self._own]
            yield from (own, others) if self._trust_own else (own + others, [])

        exact = self._ending((*_folder_key(stated.parent), _plain(stated.name)))
        yield [image for image in exact if image in self._own] or exact
        keys = [_key(name) for name in names]
        for key in keys:
            yield from own_then_others(self._ending(key))
        for key in map(_key, (without for name in names for without in _without_hash(name))):
            # Exporters put split folders above the user's own paths.
            split = most_held_out(map(split_named, key[:-1]))
            images = self._ending((*(part for part in key[:-1] if not split_named(part)), key[-1]))
            yield from own_then_others([i for i in images if not split or self._split(i) in (None, split)])
        key = keys[0]
        for start in range(1, len(key)):  # The export's images may lack the first folders of the stated path.
            for base in (_folder_key(folder), _folder_key(self._root)):
                yield [image for image in self._ending((*base, *key[start:])) if image in self._own]
            if HOME_FOLDER.match(names[0]) and start < len(key) - 1 and not Path(names[0]).parent.is_dir():
                yield self._ending(key[start:])  # The path is from another machine, but its last folders agree.
        if any_own:
            yield next(own_then_others([image for image in self._ending(key[-1:]) if image in self._own]))

    def _ending(self, key: Key) -> list[Path]:
        name = key[-1]
        if name in self._by_name and name not in self._by_ending:
            endings = self._by_ending[name] = defaultdict[Key, list[Path]](list)
            for image in self._by_name[name]:
                folders = _folder_key(image.parent)
                for start in range(len(folders) + 1):
                    endings[folders[start:]].append(image)
        return self._by_ending.get(name, {}).get(key[:-1], [])

    def _split(self, image: Path) -> str | None:
        own = image in self._own
        folders = image.parent.relative_to(self._root).parts if own else _folder_key(image.parent)[-1:]
        return most_held_out(map(split_named, folders))

    def _narrowed(self, images: list[Path], stated: Path, name: str, split: str | None) -> list[Path]:
        if not 1 < len(images) <= MAX_CANDIDATES:
            return images
        for fits in (
            lambda image: _absolute(image).parent == stated.parent,
            lambda image: f"/{image.as_posix()}".endswith(f"/{name}"),
            lambda image: stated.name in (image.name, image.stem),
            lambda image: split and self._split(image) == split,
        ):
            images = list(filter(fits, images)) or images
        copies = len(images) > 1 and all(map(Path.is_file, images)) and len(set(map(file_sha256, images))) == 1
        return images[:1] if copies else images


def _first(candidates: Iterator[list[Path]]) -> tuple[int, list[Path]]:
    return next(((rank, images) for rank, images in enumerate(candidates) if images), (0, []))


def _without_hash(name: str) -> Iterator[str]:
    """Yield a path as it is, and then without each of Label Studio's prefixes and the folder that they came in."""
    yield (name := UPLOAD_FOLDER.sub("", name))
    name = PurePosixPath(name).name
    while prefix := HASH_PREFIX.match(name):
        yield (name := name[prefix.end() :])


def _plain(file_name: str) -> str:
    return re.sub(r"\s", "_", folded(file_name))  # Label Studio stores uploads with underscores for spaces.


def _key(name: str) -> Key:
    *folders, file_name = HOME_FOLDER.sub("", name).split("/")
    return *filter(None, (distinctive(folder) for folder in folders if folder.strip("."))), _plain(file_name)


@lru_cache(4096)
def _absolute_folder_key(folder: Path) -> Key:
    return "/", *filter(None, map(distinctive, folder.parts[1:]))


def _folder_key(folder: Path) -> Key:
    """Return the key of a folder on this machine. It starts with "/", so that a whole key is no other's ending."""
    return _absolute_folder_key(_absolute(folder))


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (resolving would name a linked image after its target)
