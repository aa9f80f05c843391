"""Unpacking a zipped export safely."""

import shutil
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path, PurePosixPath

from popout.errors import InputError, TooLargeError
from popout.io.folders import SUFFIXES

# Photographs barely compress, and label files about twentyfold. An archive that grows by more is refused.
MAX_GROWTH, ALWAYS_ALLOWED_BYTES = 100, 256 * 2**20
MAX_FILES = 2_000_000


def unpacked(path: Path, scratch: Path) -> Path:
    """Unpack `path` below `scratch` if it is a zip file, and return its top folder. Any other path is returned as is.

    Only plain files are written, never links, and none of them outside `scratch`.
    """
    if not path.is_file() or not (path.suffix.lower() == ".zip" or zipfile.is_zipfile(path)):
        return path
    folder = scratch / path.name  # Errors then name the archive.
    try:
        folder.mkdir(parents=True)
        with zipfile.ZipFile(path, metadata_encoding="utf-8") as archive:
            for name, member in _checked_members(archive, path, shutil.disk_usage(folder).free):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with archive.open(member) as source, (folder / name).open("xb") as target:
                    shutil.copyfileobj(source, target)  # zipfile stops at the size that the member states.
    except InputError:
        raise
    except UnicodeDecodeError:
        raise InputError(f"{path} has file names that are not UTF-8; unpack it, and give the folder") from None
    except (zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError, ValueError) as error:
        raise InputError(f"{path} can't be unpacked: {error}") from error
    # Zipping a folder wraps it in one of its name. A lone folder of images may be a class of crops, so it stays.
    inside = list(folder.iterdir())
    wrapped = len(inside) == 1 and inside[0].is_dir()
    return inside[0] if wrapped and any(p.suffix.lower() not in SUFFIXES for p in inside[0].iterdir()) else folder


def member_suffixes(path: Path) -> set[str]:
    """Return the suffixes of the files in a zip file, in lower case. A damaged zip file has none."""
    with suppress(zipfile.BadZipFile, OSError, ValueError, RuntimeError), zipfile.ZipFile(path) as archive:
        return {PurePosixPath(name).suffix.lower() for name in archive.namelist()}
    return set()


def _checked_members(archive: zipfile.ZipFile, path: Path, free: int) -> list[tuple[PurePosixPath, zipfile.ZipInfo]]:
    """List the files to unpack, or refuse the whole archive before anything is written."""
    members, size = [], sum(member.file_size for member in archive.infolist())
    if size > max(MAX_GROWTH * path.stat().st_size, ALWAYS_ALLOWED_BYTES) or len(archive.infolist()) > MAX_FILES:
        raise TooLargeError(
            f"{path} would unpack to {size / 1e6:,.0f} MB in {len(archive.infolist()):,} files, which is too much "
            "for a zip of its size; if you trust it, unpack it and give the folder"
        )
    if size > free:
        raise TooLargeError(f"{path} needs {size / 1e6:,.0f} MB to unpack, but only {free / 1e6:,.0f} MB are free")
    for member in archive.infolist():
        text = member.filename.replace("\\", "/")  # Some Windows programs write backslashes.
        name = PurePosixPath(text)
        if text.endswith("/"):
            continue
        if name.is_absolute() or ".." in name.parts or text[1:2] == ":":
            raise InputError(f"{path} holds {member.filename!r}, which would lie outside its folder")
        if member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            # zipfile doesn't bound the memory that the other methods take.
            raise InputError(f"{path} is encrypted or not compressed by Deflate; unpack it, and give the folder")
        if not any(part.startswith(".") or part in ("__MACOSX", "Thumbs.db") for part in name.parts):
            members.append((name, member))
    return members
