"""The detector of Mask R-CNN with class-agnostic heads, and the semantic branch beside it."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from cellstrata.methods.cell_rcnn.semantic import SemanticBranch, doubled
from cellstrata.methods.decoder import MAIN_NETWORK, UNKNOWN
from cellstrata.methods.mask_rcnn import network as detector
from cellstrata.methods.trainable import Batch, Graph

SUPPRESSION = detector.Suppression(0.7, 0.7, 0.3)
SIZES = {
    "paper": detector.SIZES["paper"]._replace(
        backbone="resnet101.a1_in1k",
        anchors=((8,), (16,), (32,), (64,), (128,)),
        anchor_stride=2,
        regions=400,
        suppression=SUPPRESSION,
    ),
    "small": detector.SIZES["small"]._replace(
        anchors=((8, 16), (24, 32), (48, 64), (96, 128)), regions=96, suppression=SUPPRESSION
    ),
}
SEMANTIC_WIDTH = {"paper": 32, "small": 16}


class CellRcnn(detector.MaskRcnn):
    """After the detections come the logits of the objects' classes, and those of any layers.

    Both maps have the background first. They are apart, since an object lies in a layer, and a
    dataset may label either alone.
    """

    def __init__(self, class_count: int, layer_count: int, size: str, pretrained: bool) -> None:
        super().__init__(1, SIZES[size], pretrained)
        width = SEMANTIC_WIDTH[size]
        self.semantic = SemanticBranch(self.backbone.feature_info.channels(), width)
        counts = {"things": class_count, "layers": layer_count}
        self.maps = nn.ModuleDict(
            {name: nn.Conv2d(width, count + 1, 1) for name, count in counts.items() if count}
        )

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        stages = self.stages(pixels)
        features = self.semantic(stages)
        maps = (doubled(head(features)) for head in self.maps.values())
        return *self.detect(pixels, stages), *maps

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        stages = self.stages(batch["pixels"])
        logits = doubled(self.maps["things"](self.semantic(stages)))
        semantic = _things_loss(logits, batch["things"], batch["is_untyped"])
        if "layers" in batch:
            features = self.semantic(self.stages(batch["layer pixels"]))
            logits = doubled(self.maps["layers"](features)).float().contiguous()
            errors = functional.cross_entropy(
                logits, batch["layers"], ignore_index=UNKNOWN, reduction="none"
            )
            semantic = semantic + errors.mean()
        agnostic = batch | {"labels": torch.ones_like(batch["labels"])}
        return {"semantic": semantic} | self.detection_losses(agnostic, stages)

    def graphs(self) -> dict[str, Graph]:
        graph = super().graphs()[MAIN_NETWORK]
        outputs = graph.outputs | {name: [0, 2, 3] for name in self.maps}
        return {MAIN_NETWORK: graph._replace(outputs=outputs)}

    def class_layers(self) -> dict[str, tuple[str, int]]:
        return {"maps.things": ("objects", 1), "maps.layers": ("region", 1)}


def _things_loss(logits: Tensor, classes: Tensor, is_untyped: Tensor) -> Tensor:
    """Cross-entropy. For an object without a class, any class but the background is right."""
    logs = functional.log_softmax(logits.float().contiguous(), dim=1)
    errors = functional.nll_loss(logs, classes, ignore_index=UNKNOWN, reduction="none")
    return torch.where(is_untyped, -logs[:, 1:].logsumexp(1), errors).mean()
