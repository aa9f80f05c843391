"""ResNet-18 without its classifier, under the names of timm's checkpoint. It stands in for He et al.'s VGG-f."""

from torch import Tensor, nn
from torch.nn import functional as F

WIDTHS = (64, 64, 128, 256, 512)  # after the first convolution, and after each of the four layers


class _Block(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.conv1, self.bn1 = nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after)
        self.conv2, self.bn2 = nn.Conv2d(after, after, 3, 1, 1, bias=False), nn.BatchNorm2d(after)
        shortcut = [nn.Conv2d(before, after, 1, stride, bias=False), nn.BatchNorm2d(after)] if stride > 1 else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, x: Tensor) -> Tensor:
        """Apply one residual block to (B, C, H, W)."""
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())) + self.downsample(x)).relu_()


class ResNet(nn.Module):
    """The first `layers` of ResNet-18's four layers, reading `images` RGB images that are stacked as channels."""

    def __init__(self, images: int, layers: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3 * images, WIDTHS[0], 7, 2, 3, bias=False), nn.BatchNorm2d(WIDTHS[0])
        self.width, self._layers = WIDTHS[layers], [f"layer{1 + i}" for i in range(layers)]
        for name, before, after in zip(self._layers, WIDTHS, WIDTHS[1:], strict=False):
            self.add_module(name, nn.Sequential(_Block(before, after), _Block(after, after)))

    def stem(self, pixels: Tensor, channels: slice) -> Tensor:
        """Apply the first convolution to some of its `channels`, given as (B, channels, H, W). Such parts add up."""
        return F.conv2d(pixels, self.conv1.weight[:, channels], None, 2, 3)

    def forward(self, stem: Tensor) -> Tensor:
        """Turn the first convolution's output (B, 64, H / 2, W / 2) into pooled features (B, width)."""
        x = F.max_pool2d(self.bn1(stem), 3, 2, 1).relu_()
        for name in self._layers:
            x = self.get_submodule(name)(x)
        return x.mean((2, 3))

    def start_from(self, pretrained: dict[str, Tensor]) -> None:
        """Load ImageNet weights, with a scaled copy of the first convolution per image (He et al., section 3.1)."""
        images, weights = self.conv1.in_channels // 3, {name: pretrained[name] for name in self.state_dict()}
        self.load_state_dict(weights | {"conv1.weight": weights["conv1.weight"].repeat(1, images, 1, 1) / images})
