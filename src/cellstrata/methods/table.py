"""The methods, as far as running a model needs them."""

from collections.abc import Callable
from typing import Any, NamedTuple

from cellstrata.geometry import Array, Box
from cellstrata.methods.decoder import DecodingSettings, Setup
from cellstrata.methods.mask_rcnn import decode as mask_rcnn
from cellstrata.methods.strata import decode as strata
from cellstrata.segmentation import Segmentation


class Method(NamedTuple):
    decode: Callable[[Array, Box, Setup[Any]], Segmentation]
    settings: type[DecodingSettings]
    stride: int
    margin: int
    cell_networks: tuple[str, ...] = ()
    """Those that a model with cells has beside its main one."""


METHODS = {
    "strata": Method(
        strata.decode, strata.Decoding, strata.STRIDE, strata.MARGIN, (strata.CELL_NETWORK,)
    ),
    "mask-rcnn": Method(mask_rcnn.decode, mask_rcnn.Decoding, mask_rcnn.STRIDE, mask_rcnn.MARGIN),
}
