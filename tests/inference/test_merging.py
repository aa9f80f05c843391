import numpy as np

from popout.config import SearchConfig
from popout.inference.top_down.detections import ViewDetections, merge_views
from popout.structures.boxes import Boxes


def view(xyxy, scores, cut):
    return ViewDetections(Boxes.of(xyxy, scores), np.array(cut, bool), 1.0, (0, 0))


def test_a_fragment_at_a_seam_gives_way_to_the_whole_object():
    whole = view([(90, 0, 130, 40)], [0.6], [False])
    tile = view([(90, 5, 100, 35), (95, 100, 100, 130), (110, 10, 120, 20)], [0.9, 0.7, 0.5], [True, True, False])
    merged = merge_views([whole, view([], [], []), tile], SearchConfig())
    assert merged.xyxy.tolist() == [[95, 100, 100, 130], [90, 0, 130, 40], [110, 10, 120, 20]]


def test_an_unlikely_box_removes_no_fragment():
    views = [view([(90, 0, 130, 40)], [0.1], [False]), view([(90, 5, 100, 35)], [0.9], [True])]
    assert len(merge_views(views, SearchConfig())) == 2
