"""The methods, as far as running a model needs them."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from cellstrata.geometry import Array, Box
from cellstrata.methods.cell_rcnn import decode as cell_rcnn
from cellstrata.methods.decoder import MAIN_NETWORK, DecodingSettings, Prediction, Setup, Windows
from cellstrata.methods.hovernet import decode as hovernet
from cellstrata.methods.mask_rcnn import decode as mask_rcnn
from cellstrata.methods.nuclick import decode as nuclick
from cellstrata.methods.strata import decode as strata

CLICK_METHOD = "nuclick"


class Method(NamedTuple):
    decode: Callable[[Array, Box, Setup[Any]], Prediction]
    settings: type[DecodingSettings]
    windows: Callable[[Setup[Any]], Windows]
    networks: Mapping[str, str]
    """The roles that it can find, and the network that finds each."""


METHODS = {
    "strata": Method(
        strata.decode,
        strata.Decoding,
        strata.windows,
        {"nucleus": MAIN_NETWORK, "cell": strata.CELL_NETWORK, "region": strata.LAYER_NETWORK},
    ),
    "hovernet-plus": Method(
        hovernet.decode,
        hovernet.Decoding,
        hovernet.windows,
        dict.fromkeys(("nucleus", "region"), MAIN_NETWORK),
    ),
    "cell-rcnn": Method(
        cell_rcnn.decode,
        cell_rcnn.Decoding,
        cell_rcnn.windows,
        dict.fromkeys(("nucleus", "cell", "region"), MAIN_NETWORK),
    ),
    CLICK_METHOD: Method(
        nuclick.decode, nuclick.Decoding, nuclick.windows, {"nucleus": MAIN_NETWORK}
    ),
    "mask-rcnn": Method(
        mask_rcnn.decode,
        mask_rcnn.Decoding,
        mask_rcnn.windows,
        dict.fromkeys(("nucleus", "cell"), MAIN_NETWORK),
    ),
}
