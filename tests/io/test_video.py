from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from popout import InputError
from popout.io.folders import list_images, list_media
from popout.io.video import extract_frames, read_frame, read_video, sample_count
from tests.videos import numbered, write_video

FRAMES = numbered(30)
KINDS = [
    ("a.mp4", "libx264"),
    ("a.MOV", "libx265"),
    ("a.mkv", "libx264"),
    ("a.webm", "libvpx"),
    ("a.avi", "libx264"),
    ("a.avi", "mpeg4"),
    ("a.ts", "libx264"),
    ("a.flv", "libx264"),
    ("a.wmv", "wmv2"),
    ("a.h264", "libx264"),
]


def shown_number(frame):
    return round(np.asarray(frame.rgb)[4:12, 40:56].mean() / 8)


def read_until_error(path):
    frames = []
    with pytest.raises(InputError) as raised:
        for frame in read_video(path):
            frames.append(frame)
    assert str(path) in str(raised.value)
    return frames, str(raised.value)


@pytest.mark.parametrize(("name", "codec"), KINDS)
def test_frames_come_in_order_and_can_be_read_again(tmp_path, name, codec):
    path = write_video(tmp_path / name, FRAMES, codec=codec)
    frames = list(read_video(path))
    assert [f.number for f in frames] == [shown_number(f) for f in frames] == list(range(30))
    assert [f.time for f in frames] == pytest.approx(np.arange(30) / 10)
    for frame in frames[::4] + frames[-2:]:
        assert read_frame(path, frame.number, frame.time).rgb == read_frame(path, frame.number).rgb == frame.rgb
    with pytest.raises(InputError, match="no frame 30"):
        read_frame(path, 30, 3.0)


@pytest.mark.parametrize(("name", "codec"), [kind for kind in KINDS if kind[0] not in ("a.ts", "a.wmv", "a.h264")])
@pytest.mark.parametrize("share", [0.6, 0.85])
def test_a_cut_file_gives_its_first_frames_and_is_named(tmp_path, name, codec, share):
    options = {"movflags": "faststart"} if name in ("a.mp4", "a.MOV") else None
    path = write_video(tmp_path / name, FRAMES, codec=codec, options=options)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    frames, message = read_until_error(path)
    assert "cut short" in message and [shown_number(f) for f in frames[:5]] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi"])
def test_damage_in_the_middle_is_named_and_the_rest_is_read(tmp_path, name):
    content = bytearray(write_video(tmp_path / name, FRAMES).read_bytes())
    content[len(content) // 2 : len(content) // 2 + 3000] = bytes(3000)
    (tmp_path / name).write_bytes(content)
    frames, message = read_until_error(tmp_path / name)
    assert "damaged" in message and shown_number(frames[-1]) == 29


def test_what_is_no_video_is_refused_by_name(tmp_path):
    whole = write_video(tmp_path / "whole.mp4", FRAMES).read_bytes()
    playlist = b"ffconcat version 1.0\nfile whole.mp4\n"
    for content in (b"", b"junk" * 99, whole[: len(whole) // 2], playlist):
        (tmp_path / "a.mp4").write_bytes(content)
        assert not read_until_error(tmp_path / "a.mp4")[0]
    assert "No such file" in read_until_error(tmp_path / "missing.mp4")[1]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_longer_sound_track_is_no_fault(tmp_path, name):
    def add_sound(video):
        sound = video.container.add_stream("aac", 8000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 40000), np.float32), "fltp", "mono")
        silence.sample_rate, silence.pts = 8000, 0
        video.container.mux([*sound.encode(silence), *sound.encode()])

    assert len(list(read_video(write_video(tmp_path / name, FRAMES, prepare=add_sound)))) == 30


def test_a_clip_trimmed_by_an_edit_list_starts_where_a_player_starts(tmp_path):
    frames = list(read_video(write_video(tmp_path / "a.mov", FRAMES, times=[(i - 11) / 10 for i in range(30)])))
    assert [(f.number, shown_number(f)) for f in frames] == [(i, i + 11) for i in range(19)]


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_phones_rotation_is_honoured(tmp_path, degrees, mirrored):
    path = write_video(tmp_path / "a.mov", FRAMES[:3], prepare=lambda s: s.set_display_rotation(degrees, mirrored))
    stored = np.asarray(next(read_video(write_video(tmp_path / "b.mov", FRAMES[:3]), 1)).rgb)
    expected = np.rot90(stored, degrees // 90)
    assert np.array_equal(next(read_video(path)).rgb, expected[:, ::-1] if mirrored else expected)
    assert read_frame(path, 2, 0.2).size == expected.shape[1::-1]


def test_wide_pixels_become_square(tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)

    assert next(read_video(write_video(tmp_path / "a.mp4", FRAMES[:2], prepare=widen))).size == (96, 48)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_sampling_follows_the_clock_at_a_variable_frame_rate(tmp_path, name):
    times = [0, 0.1, 0.2, 0.9, 1.0, 1.1, 3.5, 3.6, 4.0, 4.1]
    path = write_video(tmp_path / name, FRAMES[:10], times=times)
    assert [(f.number, f.time) for f in read_video(path, "1s")] == [(0, 0), (4, 1.0), (6, 3.5), (8, 4.0)]
    assert [(f.number, f.time) for f in read_video(path, 3)] == [(i, times[i]) for i in (0, 3, 6, 9)]


@pytest.mark.parametrize("every", [0, -1, 1.5, "0s", "1.5", "fast", "nans", "", None, True])
def test_a_wrong_step_is_refused(every):
    with pytest.raises(InputError, match="every must be"):
        next(read_video("a.mp4", every))


def test_frames_are_extracted_under_their_numbers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = write_video(tmp_path / "a.mp4", FRAMES).rename(Path("12:30 é.mp4"))
    files = [file for _, file in extract_frames(path, tmp_path / "frames", "1s")]
    assert [file.name for file in files] == [f"12:30 é.mp4_0000{n}0.jpg" for n in range(3)]
    assert Image.open(files[1]).size == (64, 48) and sample_count(path, "1s") == sample_count(path, 10) == 3


def test_a_folders_videos_count_when_asked_for_or_alone(tmp_path, capsys):
    for name in ("mixed/a.jpg", "mixed/a.MOV", "clips/b.mp4", "clips/b.mp4.popout.mp4", "clips/._b.mp4"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert [path.name for path in list_media([tmp_path], all_videos=True)] == ["b.mp4", "a.MOV", "a.jpg"]
    assert list_media([tmp_path / "clips"]) == [tmp_path / "clips/b.mp4"] and not capsys.readouterr().err
    assert list_media([tmp_path]) == list_images([tmp_path]) and "--every" in capsys.readouterr().err
