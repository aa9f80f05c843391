"""All the trained heads of a model's top-down half, as one module."""

from torch import Tensor, nn

from popout.config import ModelConfig
from popout.modeling.association import Association
from popout.modeling.detector import Detector

# Parts of tensors' names in models of format 2, and what they are now.
FORMAT_2_NAMES = {".kinds.gate.": ".base_classes.router.", ".kinds.": ".base_classes.", ".middle_": ".intermediate_"}


class TopDown(nn.Module):
    """The heads behind `identify` (association) and `find` (the detector)."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.association, self.detector = Association(config), Detector(config)
        self.eval()

    def load_weights(self, weights: dict[str, Tensor]) -> TopDown:
        """Load the tensors of a model of any format, and return this module."""
        for old, new in FORMAT_2_NAMES.items():
            weights = {name.replace(old, new): tensor for name, tensor in weights.items()}
        self.load_state_dict({name: tensor for name, tensor in weights.items() if not name.startswith("refiner.")})
        return self
