"""Which image a file's name stands for."""

import re

IMAGE_SUFFIXES = (
    *(".svs", ".ndpi", ".mrxs", ".scn", ".vms", ".vmu", ".bif", ".svslide", ".czi", ".dcm"),
    *(".tif", ".tiff", ".btf", ".png", ".jpg", ".jpeg", ".bmp", ".webp", ".jp2"),
)


def image_key(name: str) -> str:
    """`biopsy` for `biopsy`, `biopsy.svs` and `biopsy.ome.tif`."""
    suffixes = "|".join(map(re.escape, IMAGE_SUFFIXES))
    return re.sub(rf"(\.ome)?({suffixes})?$", "", name, count=1, flags=re.IGNORECASE)


def same_image(first: str, second: str) -> bool:
    return image_key(first) == image_key(second)
