import json
import os

import numpy as np
import pytest

from popout import InputError
from popout.store import file_keys, segments
from popout.store.file_keys import FileKeys, file_key
from popout.store.segments import VIEW, SegmentStore

WIDTH = 64


def vectors(key):
    """Three unit regions that depend only on the file's key."""
    drawn = np.random.default_rng(key).normal(size=(3, WIDTH)).astype(np.float32)
    return drawn / np.linalg.norm(drawn, axis=1, keepdims=True)


def add(store, keys):
    views = np.zeros(len(keys), VIEW)
    views["file"] = keys
    store.add(views, [vectors(key) for key in keys])


def everything(store):
    return store.select(lambda views: np.ones(len(views), bool))


def stored(root):
    return sorted(everything(SegmentStore(root, "space", WIDTH)).views()["file"].tolist())


@pytest.fixture
def store(tmp_path):
    return SegmentStore(tmp_path, "space", WIDTH)


@pytest.mark.parametrize("seed", range(3))
def test_any_adding_and_dropping_leaves_each_file_with_its_own_regions(seed, store, tmp_path):
    random, expected = np.random.default_rng(seed), set()
    for step in range(12):
        keys = list(range(10 * step + 1, 10 * step + random.integers(2, 10)))
        add(store, keys)
        dropped = set(random.integers(1, 10 * step + 2, 2).tolist())
        store.drop(dropped)
        expected = (expected | set(keys)) - dropped
    assert stored(tmp_path) == sorted(expected)
    assert len(list(store.folder.glob("*.segment"))) <= np.log2(len(expected)) + 1
    selection = everything(store)
    assert all(selection.nearest(vectors(key)[2], 1)["file"] == [key] for key in expected)


def test_merging_changes_no_vector_and_four_bits_keep_the_cosines(store):
    def decoded():
        (segment,) = everything(store).segments
        ((ids, values),) = segment.regions.entries(segment.views["file"])
        return values[ids == 1]

    add(store, [1])
    before = decoded()
    add(store, [2])
    assert np.array_equal(decoded(), before)
    assert abs(before - vectors(1)).mean() < 0.015 and abs((before - vectors(1)).mean()) < 0.003


def test_a_clustered_store_is_exact_for_a_small_selection(store, monkeypatch):
    monkeypatch.setattr(segments, "CLUSTERED_REGIONS", 600)
    monkeypatch.setattr(segments, "SCANNED_REGIONS", 60)
    add(store, range(1, 151))
    add(store, range(151, 301))
    whole = everything(store)
    assert whole.segments[0].regions.index.nlist > 1
    assert len(whole.nearest(vectors(7)[0], 900)) < 300 and whole.nearest(vectors(7)[0], 1)["file"] == [7]
    found = whole.where(lambda views: views["file"] % 30 == 0).nearest(vectors(7)[0], 900)["file"]
    assert sorted(found.tolist()) == sorted(3 * list(range(30, 301, 30)))


def test_a_kill_during_a_merge_loses_nothing(store, tmp_path, monkeypatch):
    add(store, [1, 2])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("pathlib.Path.unlink", lambda *_, **__: (_ for _ in ()).throw(KeyboardInterrupt))
        add(store, [3, 4])
    (store.folder / ".segment.partial").write_bytes(b"half")
    assert set(stored(tmp_path)) == {1, 2, 3, 4}
    add(SegmentStore(tmp_path, "space", WIDTH), [5])
    assert stored(tmp_path) == [1, 2, 3, 4, 5] and not list(store.folder.glob(".*.partial"))


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:-50] + b"\x55" * 50, lambda data: b""])
def test_a_damaged_segment_counts_as_missing_and_damaged_tables_cost_nothing(damage, store, tmp_path):
    add(store, range(1, 9))
    (first,) = store.folder.glob("*.segment")
    add(store, [9])
    for file in store.folder.glob("*.sqlite"):
        file.write_bytes(damage(file.read_bytes()))
    assert stored(tmp_path) == list(range(1, 10))
    first.write_bytes(damage(first.read_bytes()))
    assert stored(tmp_path) == [9]


def test_an_export_has_only_the_wanted_files_and_the_same_bytes_each_time(store, tmp_path):
    add(store, [1, 2, 3])
    contents = []
    for root in (tmp_path / "first", tmp_path / "second"):
        store.export(root, np.array([1, 3]))
        contents.append({file.name: file.read_bytes() for file in root.rglob("*.*")})
    assert contents[0] == contents[1] and len(contents[0]) == 2 and stored(tmp_path / "first") == [1, 3]


def test_a_newer_store_is_refused_and_left_alone(store, tmp_path):
    marker = tmp_path / "popout-search.json"
    assert json.loads(marker.read_bytes()) == {"format": "popout-search", "version": 1}
    marker.write_text('{"format": "popout-search", "version": 2}')
    with pytest.raises(InputError, match="newer popout"):
        SegmentStore(tmp_path, "other", WIDTH)
    assert not (tmp_path / "other").exists()


def test_only_changed_files_are_read_and_only_contents_that_are_gone_are_orphans(tmp_path, monkeypatch):
    keys, folder, beside = FileKeys(tmp_path / "keys"), tmp_path / "a", tmp_path / "a b"
    contents = {folder / "kept": "1", folder / "edited": "2", folder / "moved": "3", folder / "gone": "4"}
    for file, content in (contents | {beside / "other": "5"}).items():
        file.parent.mkdir(exist_ok=True)
        file.write_text(content)
    _, edited, _, gone, _ = keys.refresh([folder, beside], [*contents, beside / "other"], pytest.fail)
    times = (folder / "edited").stat()
    (folder / "edited").write_text("6")
    os.utime(folder / "edited", ns=(times.st_atime_ns, times.st_mtime_ns))
    (folder / "moved").rename(folder / "renamed")
    (folder / "gone").unlink()
    (beside / "other").unlink()
    read = []
    monkeypatch.setattr(file_keys, "file_key", lambda file: read.append(file.name) or file_key(file))
    keys.refresh([folder], sorted(folder.iterdir()), pytest.fail)
    assert read == ["edited", "renamed"]
    with pytest.raises(KeyboardInterrupt), keys.orphans():
        raise KeyboardInterrupt
    for expected in ({edited, gone}, set()):
        with keys.orphans() as orphans:
            assert orphans == expected
