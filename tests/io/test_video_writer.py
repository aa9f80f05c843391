from dataclasses import replace

import av
import numpy as np
import pytest
from PIL import Image

from popout import InputError
from popout.io.video import read_video
from popout.io.video_writer import write_video
from popout.structures.drawing import class_colour
from tests.videos import frame_result


@pytest.mark.parametrize(("numbers", "seconds"), [([0, 1, 2, 30, 40], 5), ([0], 1), (range(20), 2)])
def test_frames_keep_their_times_colours_and_boxes(tmp_path, numbers, seconds):
    image = Image.new("RGB", (321, 181), (200, 40, 40))
    write_video(tmp_path / "a.mp4", (frame_result(n, [[60, 50, 200, 150]], image=image) for n in numbers))
    frames = list(read_video(tmp_path / "a.mp4"))
    assert [frame.time for frame in frames] == pytest.approx(np.divide(numbers, 10))
    assert frames[-1].rgb.getpixel((130, 100)) == pytest.approx((200, 40, 40), abs=4)
    assert frames[-1].rgb.getpixel((59, 100)) == pytest.approx(class_colour(0), abs=80)
    with av.open(tmp_path / "a.mp4") as written:
        codec = written.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.width, codec.height) == ("h264", "yuv420p", 322, 182)
        assert written.duration / av.time_base == pytest.approx(seconds)


def test_a_refused_video_leaves_the_earlier_file(tmp_path):
    write_video(path := tmp_path / "a.mp4", [frame_result(0, [])])
    before, own = path.read_bytes(), replace(frame_result(0, []), raster=next(read_video(path)))
    for results, reason in (([frame_result(n, []) for n in (0, 2, 1)], "out of order"), ([own], "being read")):
        with pytest.raises(InputError, match=reason):
            write_video(path, results)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == before
