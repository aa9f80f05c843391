"""The weights of a model's top-down half."""

from torch import nn

from popout.top_down.association import Association
from popout.top_down.detector import Detector


class TopDown(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.association, self.detector = Association(), Detector()
        self.eval()
