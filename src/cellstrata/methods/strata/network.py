"""The strata network and its loss."""

import timm
from torch import Tensor, nn
from torch.nn import functional

from cellstrata.methods import prompts
from cellstrata.methods.decoder import MAIN_NETWORK
from cellstrata.methods.strata.decode import CELL_NETWORK
from cellstrata.methods.strata.targets import UNKNOWN_TYPE
from cellstrata.methods.trainable import Batch, Graph, Trainable

ENCODER = "mobilenetv4_conv_small.e2400_r224_in1k"
# (channels, 3x3 convolutions) at strides 8, 4 and 2. Multiples of 16 fill the CPU's vectors.
DECODER_LEVELS = ((96, 2), (48, 3), (32, 1))
PROMPTED_LEVELS = ((96, 3), (48, 2), (16, 1))
MAP_AXES = [0, 2, 3]


class DecoderLevel(nn.Module):
    """Double the resolution, add the encoder's features, and refine the sum."""

    def __init__(self, coarse: int, skip: int, channels: int, depth: int) -> None:
        super().__init__()
        self.coarse = nn.Conv2d(coarse, channels, 1, bias=False)
        self.skip = nn.Identity() if skip == channels else nn.Conv2d(skip, channels, 1, bias=False)
        self.refine = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(channels, channels, 3, padding=1, bias=False), nn.BatchNorm2d(channels)
            )
            for _ in range(depth)
        )

    def forward(self, coarse: Tensor, skip: Tensor) -> Tensor:
        features: Tensor = functional.interpolate(self.coarse(coarse), scale_factor=2.0)
        features = features + self.skip(skip)
        for index, layer in enumerate(self.refine):
            refined = layer(features)
            features = functional.relu(refined + features if index else refined, inplace=True)
        return features


class Body(nn.Module):
    """8-bit images of shape (N, H, W, channels) in; features at strides 8, 4 and 2 out.

    Nothing is pooled over the image, so an output depends on the pixels around it only.
    """

    def __init__(
        self, channels: int, levels: tuple[tuple[int, int], ...], pretrained: bool
    ) -> None:
        super().__init__()
        full = timm.create_model(ENCODER, pretrained=pretrained, in_chans=channels)
        stem = nn.Sequential(full.get_submodule("conv_stem"), full.get_submodule("bn1"))
        self.encoder = nn.ModuleList([stem, *list(full.get_submodule("blocks").children())[:3]])
        coarse_widths = (96, *(width for width, _ in levels))
        self.decoder = nn.ModuleList(
            DecoderLevel(coarse, skip, *level)
            for coarse, skip, level in zip(coarse_widths, (64, 32, 32), levels, strict=False)
        )

    def levels(self, pixels: Tensor) -> list[Tensor]:
        features = (pixels.permute(0, 3, 1, 2).float() - 160) / 60
        skips = []
        for stage in self.encoder:
            features = stage(features)
            skips.append(features)
        levels = []
        for level, skip in zip(self.decoder, skips[-2::-1], strict=True):
            features = level(features, skip)
            levels.append(features)
        return levels


class PromptedMask(Body):
    """A prompted crop in; the logits of the prompted object's mask out."""

    def __init__(self, pretrained: bool) -> None:
        super().__init__(prompts.CHANNELS, PROMPTED_LEVELS, pretrained)
        self.mask_head = nn.Conv2d(PROMPTED_LEVELS[2][0], 4, 1)
        # Learning where the neighbours lie helps to follow an edge through them.
        self.others_head = nn.Conv2d(PROMPTED_LEVELS[1][0], 4, 1)

    def forward(self, crops: Tensor) -> Tensor:
        return functional.pixel_shuffle(self.mask_head(self.levels(crops)[2]), 2)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        _, middle, fine = self.levels(batch["prompts"])
        mask, others = (
            functional.pixel_shuffle(logits, 2)[:, 0].float()
            for logits in (self.mask_head(fine), self.others_head(middle))
        )
        found, wanted = mask.sigmoid(), batch["own"]
        dice = (2 * (found * wanted).sum((1, 2)) + 50) / ((found + wanted).sum((1, 2)) + 50)
        cross_entropy = functional.binary_cross_entropy_with_logits
        return {
            "cell": 2 * cross_entropy(mask, wanted) + 1 - dice.mean(),
            "neighbours": 0.5 * cross_entropy(others, batch["others"], batch["others_known"]),
        }


class Strata(Body, Trainable):
    """RGB in; maps at full size and type logits at a quarter out. Cells have their own network."""

    def __init__(self, class_count: int, pretrained: bool, cells: bool = False) -> None:
        super().__init__(3, DECODER_LEVELS, pretrained)
        self.type_head = nn.Conv2d(DECODER_LEVELS[1][0], class_count, 1)
        # Each head gives the four pixels under a feature. Apart, each gets its own 8-bit range.
        self.map_heads = nn.ModuleList(
            nn.Conv2d(DECODER_LEVELS[2][0], 4 * channels, 1) for channels in (1, 2, 1)
        )
        self.cells = PromptedMask(pretrained) if cells else None

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        levels = self.levels(pixels)
        maps = (functional.pixel_shuffle(head(levels[2]), 2) for head in self.map_heads)
        return *maps, self.type_head(levels[1])

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        terms = nucleus_losses(self(batch["pixels"]), batch)
        return terms | self.cells.losses(batch) if self.cells and "prompts" in batch else terms

    def graphs(self) -> dict[str, Graph]:
        outputs = dict.fromkeys(("foreground", "flow", "depth", "types"), MAP_AXES)
        graphs = {MAIN_NETWORK: Graph(self, outputs, "pixels", eight_bit=True)}
        if self.cells:
            graphs[CELL_NETWORK] = Graph(self.cells, {"mask": MAP_AXES}, "prompts", eight_bit=True)
        return graphs

    def class_layers(self) -> dict[str, int]:
        return {"type_head": 0}


def nucleus_losses(outputs: tuple[Tensor, ...], batch: Batch) -> dict[str, Tensor]:
    """A crop counts only where it was labelled, and for the heads that its dataset teaches."""
    foreground, flow, depth, types = (output.float().contiguous() for output in outputs)
    truth = batch["maps"]
    has_foreground, has_geometry, has_type = (
        batch[f"teaches_{head}"].float()[:, None, None]
        for head in ("foreground", "geometry", "type")
    )
    has_foreground, has_geometry = has_foreground * batch["known"], has_geometry * batch["known"]
    cross_entropy = functional.binary_cross_entropy_with_logits

    found, wanted = foreground[:, 0].sigmoid() * has_foreground, truth[:, 0] * has_foreground
    dice = 1 - (2 * (found * wanted).sum() + 1) / (found.square().sum() + wanted.square().sum() + 1)

    weight = (batch["weight"] + 0.05) * has_geometry
    error = flow - truth[:, 1:3]
    # The flow's differences are what tell two touching nuclei from one.
    across = error.diff(dim=3).square().sum(1) * weight[:, :, 1:].minimum(weight[:, :, :-1])
    down = error.diff(dim=2).square().sum(1) * weight[:, 1:].minimum(weight[:, :-1])

    type_weight = (batch["types"] != UNKNOWN_TYPE) * has_type
    # Points label far fewer pixels than outlines do; the root evens out their crops' say.
    type_weight = type_weight / (type_weight.sum((1, 2), keepdim=True) + 10).sqrt()
    type_weight = type_weight * batch["class_weights"][batch["types"]]
    type_error = functional.cross_entropy(
        types, batch["types"], ignore_index=UNKNOWN_TYPE, reduction="none", label_smoothing=0.02
    )
    return {
        "foreground": cross_entropy(foreground[:, 0], truth[:, 0], has_foreground) + 0.5 * dice,
        "flow": 3 * (error.square().sum(1) * weight).mean() + 4 * (across.mean() + down.mean()),
        "depth": 2 * cross_entropy(depth[:, 0], truth[:, 3], has_geometry),
        "type": 0.03 * (type_error * type_weight).sum() / len(types),
    }
