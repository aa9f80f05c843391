import csv
import io
import json
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image

from popout.cli.report import Report
from popout.io.labels.entry import Entry, Instance
from popout.io.video import read_video
from popout.training.closed_set.job import train_on
from tests.videos import write_video


@pytest.fixture
def clip(popout, park):
    """Four frames, half a second apart, in which the park moves to the left."""
    frames = [park.crop((8 * n, 0, 480 + 8 * n, 384)) for n in range(4)]
    return write_video(Path("in/clip.mp4"), frames, 2, options={"movflags": "faststart"})


def rows(text):
    return list(csv.reader(io.StringIO(text)))


def test_a_videos_json_equals_the_library_and_out_is_a_video(popout, clip, model, cat):
    status, out, _ = popout("find", str(clip), "--like", "cat.png", "--every", "1.5s", "--json", "--out", "in")
    lines = list(map(json.loads, out.splitlines()))
    assert status == 0 and [(line["frame"], line["time"]) for line in lines] == [(0, 0), (3, 1.5)]
    last = list(read_video(clip))[3]
    assert lines[1] == {"image": "in/clip.mp4", **model.find(last, cat).to_dict()} and lines[1]["boxes"]
    assert [frame.time for frame in read_video("in/clip.mp4.popout.mp4")] == [0, 1.5]


def test_a_tracked_object_is_counted_and_cut_out_once(popout, clip):
    like = "in/clip.mp4#1@292,200,472,320"
    status, out, _ = popout("find", str(clip), "--like", like, "--track", "--counts", "--crops", "crops")
    assert (status, rows(out)) == (0, [["image", "object"], ["in/clip.mp4", "1"]])
    assert Image.open(*Path("crops/object").iterdir()).getextrema()[3] == (0, 255)


def test_a_cut_video_is_named_and_everything_readable_is_done(popout, clip):
    clip.write_bytes(clip.read_bytes()[:-200])
    Path("in/empty.MOV").touch()
    status, out, errors = popout("discover", "in", "--every", "9", "--counts", "--top", "1", "--threshold", "0")
    assert status == 1 and "in/clip.mp4 is cut short" in errors and "in/empty.MOV is empty" in errors
    assert out == 'image,frame,time,object\n"in/clip.mp4",0,0.0,1\n"in/park.png","","",1\n'


def test_find_labels_its_rows_with_the_concepts_name(popout, cat):
    replace(cat, name="=cat").save("a.concept")
    header, row = rows(popout("find", "in", "--concept", "a.concept", "--csv")[1])
    assert row[:2] == ["in/park.png", "'=cat"] and len(row) == len(header) == 7


def test_a_trained_model_detects_its_own_classes(popout, model):
    labelled = [Instance("cat", (300, 200, 480, 320)), Instance("cup", (40, 40, 170, 190))]
    train_on([Entry(Path("in/park.png"), labelled)], Path("mine"), model, effort=0)
    assert popout("detect", "in", "--model", "mine", "--counts")[:2] == (0, 'image,cat,cup\n"in/park.png",1,1\n')


def report(capsys, format, tracked, classes=("cat", "dog")):
    table = Report([Path("a.mp4")], format, classes, tracked)
    for frame in (0, 5):
        boxes = [{"xyxy": [1, 2, 3, 4], "score": 0.5, "label": classes[1], "track": track} for track in (1, 2 + frame)]
        table.add({"image": "a.mp4", "frame": frame, "time": frame / 10, "score": 0.5, "boxes": boxes})
    table.end_file(Path("a.mp4"))
    return capsys.readouterr().out


def test_counts_are_of_boxes_in_a_frame_or_of_objects_in_a_video(capsys):
    assert report(capsys, "counts", False) == 'image,frame,time,cat,dog\n"a.mp4",0,0.0,0,2\n"a.mp4",5,0.5,0,2\n'
    assert report(capsys, "counts", True) == 'image,cat,dog\n"a.mp4",0,3\n'
    assert report(capsys, "table", True).endswith("dog #7\na.mp4: 3 objects (3 dog)\n")
    header, *_, last = rows(report(capsys, "csv", True))
    assert header[-3:] == ["frame", "time", "track"] and last[-3:] == ["5", "0.5", "7"]


def test_class_names_stay_text_and_distinct_in_the_header(capsys):
    header = report(capsys, "counts", False, ["=1+1", "a;=2", "\uff1d3", "time"]).splitlines()[0]
    assert header == '"image","frame","time","\'=1+1","a;=2","\'\uff1d3","time (class)"'
