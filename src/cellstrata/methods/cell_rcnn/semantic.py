"""The semantic branch: a global convolutional network with boundary refinement."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

KERNEL = 5


class GlobalConvolution(nn.Module):
    """1×k then k×1, plus k×1 then 1×k: the reach of k×k with far fewer weights."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.paths = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(inputs, outputs, first, padding="same"),
                nn.Conv2d(outputs, outputs, second, padding="same"),
            )
            for first, second in (((1, KERNEL), (KERNEL, 1)), ((KERNEL, 1), (1, KERNEL)))
        )

    def forward(self, features: Tensor) -> Tensor:
        total: Tensor = self.paths[0](features) + self.paths[1](features)
        return total


class BoundaryRefinement(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))

    def forward(self, features: Tensor) -> Tensor:
        refined: Tensor = features + self.second(functional.relu(self.first(features)))
        return refined


def doubled(features: Tensor) -> Tensor:
    return functional.interpolate(features, scale_factor=2.0, mode="bilinear")


class SemanticBranch(nn.Module):
    """The backbone's stages in, from stride 4 on; features at stride 2 out."""

    def __init__(self, stage_channels: Sequence[int], width: int) -> None:
        super().__init__()
        self.sides = nn.ModuleList(
            nn.Sequential(GlobalConvolution(channels, width), BoundaryRefinement(width))
            for channels in stage_channels
        )
        self.refinements = nn.ModuleList(BoundaryRefinement(width) for _ in stage_channels)

    def forward(self, stages: Sequence[Tensor]) -> Tensor:
        *finer, features = (side(stage) for side, stage in zip(self.sides, stages, strict=True))
        for refine in self.refinements:
            features = refine(doubled(features) + finer.pop() if finer else doubled(features))
        result: Tensor = features
        return result
