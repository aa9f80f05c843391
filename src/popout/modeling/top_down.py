"""The weights of a model's top-down half."""

from torch import nn

from popout.modeling.association import Association
from popout.modeling.detector import Detector
from popout.modeling.refiner import Refiner


class TopDown(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.association, self.detector, self.refiner = Association(), Detector(), Refiner()
        self.eval()
