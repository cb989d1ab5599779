"""Checkpoints of hover_net and TIAToolbox: their keys, and the settings published with them."""

import re
from typing import Any

from cellstrata.segmentation import OTHER_TISSUE

# From their keys to ours, applied in order.
RENAMINGS = (
    (r"^module\.", ""),
    (r"^conv0\./\.", "stem.0."),
    (r"^conv0\.bn\.", "stem.1.0."),
    (r"^d(\d)\.", r"stages.\1."),
    (r"^conv_bot\.", "bottom."),
    (r"^decoder\.", "decoders."),
    (r"\.dense\.", "."),
    (r"\.preact(_bna)?/bn\.", ".before.0."),
    (r"\.conv(\d)/bn\.", r".after\1.0."),
    (r"\.(blk_bna|u0)\.bn\.", ".after.0."),
    (r"\.u1\.conva\.", ".u1."),
    (r"\.u0\.conv\.", ".head."),
)
ORAL_TYPES = ["other", "epithelial"]
ORAL_LAYERS = [OTHER_TISSUE, "basal", "epithelium", "keratin"]


def renamed(weights: dict[str, Any]) -> dict[str, Any]:
    ours = {}
    for key, values in weights.items():
        for pattern, replacement in RENAMINGS:
            key = re.sub(pattern, replacement, key)
        if not key.startswith("upsample2x."):  # a constant of their upsampling
            ours[key] = values
    return ours


def published_decoding(layers: list[str]) -> dict[str, Any]:
    """HoVer-Net's at 0.25 µm/px, or with layers HoVer-Net+'s at 0.5."""
    if not layers:
        return {"sobel_px": 21, "opening_px": 5, "min_marker_px": 10}
    settings = {
        "sobel_px": 11,
        "opening_px": 5,
        "min_marker_px": 3,
        "smoothing_um": 10,
        "min_layers_um2": 5000,
    }
    return settings | {
        "layer_order": ["epithelium", "basal", "keratin"] if layers == ORAL_LAYERS else []
    }
