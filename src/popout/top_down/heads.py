"""The weights of a model's top-down half."""

from torch import nn

from popout.top_down.association import Association
from popout.top_down.detector import Detector
from popout.top_down.refiner import Refiner


class TopDown(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.association, self.detector, self.refiner = Association(), Detector(), Refiner()
        self.eval()
