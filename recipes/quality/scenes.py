"""Slides without faults and with them. Images are optical densities of shape (N, 3, H, W).

Good tissue has borders, bands and dark patches too. They are drawn in the same shapes as the
artefacts, so that a network cannot go by the shape alone.
"""

import math
from collections.abc import Callable
from functools import partial

import camera
import torch
from fields import DAB, HE, PAP, Fields, log_uniform, sometimes, turned_grid, uniform
from learner import DEVICE
from torch import Tensor
from torch.nn import functional


def _colours(*rows: tuple[float, float, float]) -> Tensor:
    return torch.tensor(rows, dtype=torch.float32, device=DEVICE)[..., None, None]


BLUE_INKS = (20, 50, 170), (30, 90, 200), (20, 30, 100), (20, 130, 190)
GREEN_INKS = (20, 130, 70), (20, 110, 110), (50, 160, 60), (15, 80, 45)
RED_INKS = (200, 30, 35), (220, 45, 70), (165, 20, 30)
INKS = _colours(*BLUE_INKS, *GREEN_INKS, *RED_INKS, (15, 15, 18), (35, 35, 40), (25, 25, 25))
# Blood, and pools of colloid or serum. Then DAB and melanin.
POOLS = _colours((0.15, 1.2, 0.8), (0.3, 1.3, 1.0), (0.15, 1.0, 0.7), (0.1, 0.6, 0.25))
BROWNS = _colours((0.45, 0.75, 1.0), (0.35, 0.73, 1.0), (0.6, 0.85, 1.0))


def to_density(image: Tensor) -> Tensor:
    return -((image.clamp(0, 255) + 1) / 256).log()


def to_light(density: Tensor) -> Tensor:
    return 256 * (-density.clamp(min=0)).exp() - 1


def _one_of(colours: Tensor, count: int) -> Tensor:
    return colours[torch.randint(len(colours), (count,), device=DEVICE)]


def clouds(like: Tensor, cells: int, channels: int = 1) -> Tensor:
    """Smooth noise with a deviation of about 1."""
    noise = torch.randn(len(like), channels, cells, cells, device=DEVICE)
    return 1.4 * functional.interpolate(noise, like.shape[2:], mode="bilinear")


def blurred(image: Tensor, sigma: Tensor) -> Tensor:
    """By a bell or a flatter kernel, as a lens gives, with a deviation of `sigma` pixels."""
    steps = torch.arange(image.shape[-1], device=DEVICE)
    distance = (steps - steps[:, None]) / sigma.clamp(min=0.05)
    kernel = (-0.5 * distance**2).lerp(-0.114 * distance**4, sometimes(len(image), 0.4)).softmax(-1)
    return kernel @ image @ kernel.mT


def shape(like: Tensor, narrowest: float, widest: float, longest: float = 30) -> Tensor:
    """The depth in a stroke, a blob or a rectangle, in pixels. Its half-width is in this range."""
    count, side = len(like), like.shape[-1]
    along, across = turned_grid(count, side)
    width, is_wild = log_uniform(count, narrowest, widest), sometimes(count, 0.65)
    along = along + side * uniform(count, -0.4, 0.4)
    wave = (along / (side * log_uniform(count, 0.15, 0.8)) + uniform(count, 0, 7)).sin()
    across = across + (0.4 * side + 0.5 * width) * uniform(count, -1, 1)
    across = across + is_wild * side * uniform(count, 0, 0.2) * wave
    along = along / log_uniform(count, 1, longest * 2).clamp(max=longest)
    distance = along.hypot(across).lerp(along.abs().maximum(across.abs()), sometimes(count, 0.4))
    rough = clouds(like, 7) + 0.4 * clouds(like, 24)
    return width - distance + is_wild * uniform(count, 0, 0.25) * width.clamp(max=side / 6) * rough


def inside(depth: Tensor, softest: float = 2) -> Tensor:
    return (depth / log_uniform(len(depth), 0.15, softest)).sigmoid()


def to_some(share: float, change: Callable[..., Tensor], batch: Tensor, *more: Tensor) -> Tensor:
    """Changes a share of the batch in place. The same rows of `more` are further arguments."""
    rows = torch.rand(len(batch), device=DEVICE).argsort()[: math.ceil(share * len(batch))]
    return batch.index_copy_(0, rows, change(batch[rows], *(each[rows] for each in more)))


def _grains(like: Tensor, mpp: Tensor) -> Tensor:
    """Noise of the size of a red blood cell."""
    grains = blurred(torch.randn_like(like[:, :1]), (1.6 / mpp).clamp(min=0.3))
    return grains / grains.std((2, 3), keepdim=True) * (2 / mpp).clamp(max=1)


def _with_pool(density: Tensor, mpp: Tensor, stains: Tensor) -> Tensor:
    count, side, patches = len(density), density.shape[-1], clouds(density, 20)
    pool = _one_of(POOLS, count) * uniform(count, 0.6, 1.3) * uniform(count, 0.85, 1.15, 3)
    texture = (
        log_uniform(count, 0.06, 0.4) * _grains(density, mpp) + uniform(count, 0, 0.1) * patches
    )
    where = inside(shape(density, side / 30, side / 2, 6) + 2 * patches) * (stains == HE)
    return density.lerp(pool * (1 + texture).clamp(min=0), where)


def _with_brown(density: Tensor, mpp: Tensor, stains: Tensor) -> Tensor:
    count, side, patches = len(density), density.shape[-1], clouds(density, 20)
    grey = density.mean(1, keepdim=True)
    cells = (grey - grey.mean((2, 3), keepdim=True)) / (grey.std((2, 3), keepdim=True) + 0.01)
    cells = cells * uniform(count, -1, 1.5) + 0.6 * _grains(density, mpp) + 0.5 * patches
    amount = (2 * cells + uniform(count, -2, 3)).sigmoid() * log_uniform(count, 0.7, 3.5)
    where = inside(shape(density, side / 30, side) + 2 * patches)
    where = where * (uniform(count, 0, 1) < 0.35 + (stains == DAB))
    return density + _one_of(BROWNS, count) * (amount * where)


def _with_glass(scene: Tensor) -> Tensor:
    count, side = len(scene), scene.shape[-1]
    glass = inside(shape(scene, side / 12, side, 8), 0.7)
    glass = glass.lerp(1 - glass, sometimes(count, 0.2) * (glass.mean((2, 3), keepdim=True) > 0.1))
    bare = uniform(count, 0, 0.12) + uniform(count, 0, 0.006) * clouds(scene, side // 2)
    return torch.cat([scene[:, :3].lerp(bare, glass), scene[:, 3:] * (1 - glass)], 1)


def good_slide(fields: Fields, images: Tensor, mpp: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """The densities, and the share of each pixel that is a section, which can be folded."""

    def with_other(density: Tensor, images: Tensor, mpp: Tensor) -> Tensor:
        other = to_density(fields.draw(fields.relatives(images), mpp, side))
        return density.lerp(other, inside(shape(density, side / 25, side)))

    stains = fields.stains[images][:, None, None, None]
    density = to_some(0.45, with_other, to_density(fields.draw(images, mpp, side)), images, mpp)
    density *= 1 + uniform(len(mpp), 0, 0.1) * clouds(density, 4)
    to_some(0.16, _with_pool, density, mpp, stains)
    to_some(0.3, _with_brown, density, mpp, stains)
    is_section = (stains != PAP).expand_as(density[:, :1])
    return to_some(0.33, _with_glass, torch.cat([density, is_section], 1)).split(3, 1)


def vignetted(image: Tensor) -> Tensor:
    count, side = len(image), image.shape[-1]
    x, y = (axis / side + uniform(count, -0.2, 0.2) for axis in turned_grid(count, side))
    return image * (1 - uniform(count, 0, 0.8) * (x**2 + y**2))


def _folded(image: Tensor, section: Tensor) -> tuple[Tensor, Tensor]:
    """Two to four layers, which are the same tissue or that beside it, and often less sharp."""
    count, side = len(image), image.shape[-1]
    density, where = to_density(image), inside(shape(image, 4, side / 2.5)) * section
    more = density.lerp(density.roll((9, 14), (2, 3)), uniform(count, -0.5, 2).clamp(0, 1))
    more *= log_uniform(count, 0.7, 2.5) * (1 + uniform(count, 0, 0.15) * clouds(density, 9))
    layers = density + more + sometimes(count, 0.3) * uniform(count, 0, 0.5)
    layers = blurred(layers, sometimes(count, 0.5) * uniform(count, 0.3, 1.2))
    return to_light(density.lerp(layers, where)), where


def _penned(image: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
    """Ink both filters the light and scatters it."""
    count, side = len(image), image.shape[-1]
    depth = shape(image, 4, side / 1.6)
    where = inside(depth)
    ink = (_one_of(INKS, count) * uniform(count, 0.7, 1.3, 3) + uniform(count, -15, 20, 3)).clamp(0)
    streaks = sometimes(count, 0.6) * (clouds(image, 14) + (depth * uniform(count, 0.2, 1)).sin())
    cover = (uniform(count, 0.4, 1.05) + uniform(count, 0, 0.12) * streaks).clamp(0.2, 1)
    below = blurred(image, sometimes(count, 0.3) * uniform(count, 0.3, 2))
    passed = (cover * (ink / 255 + 0.02).log()).exp()
    passed = passed.lerp(1 - cover * (1 - ink / 255), sometimes(count, 0.5))
    inked = (below * passed).lerp(below.lerp(ink, cover), uniform(count, -1, 2).clamp(0, 1))
    return image.lerp(inked, where), where


def _bubbled(image: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
    """A dark rim around tissue that is hazy, or dry and grey."""
    count, side = len(image), image.shape[-1]
    radius = log_uniform(count, 7, side / 1.5)
    x, y = (axis + side * uniform(count, -0.45, 0.45) for axis in turned_grid(count, side))
    depth = radius * (1 + uniform(count, 0, 0.04) * clouds(image, 4))
    depth = depth - x.hypot(y * uniform(count, 1, 1.3))
    thickness = log_uniform(count, 0.8, 4).minimum(radius / 4)
    rim = (-((depth / thickness) ** 2)).exp() * uniform(count, 0.45, 0.95)
    within = blurred(image, uniform(count, 0, 2.5))
    within = within.lerp(uniform(count, 110, 255), uniform(count, 0, 0.5))
    return image.lerp(within, inside(depth)) * (1 - rim), (2 * (depth + thickness)).sigmoid()


def _edged(image: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
    """A coverslip's edge is a straight grey line, or two, with dimmer glass on one side."""
    count, side = len(image), image.shape[-1]
    across = turned_grid(count, side, 0.6)[0] + side * uniform(count, -0.45, 0.45)
    where = inside(log_uniform(count, 1, 9) - across.abs(), 0.8)
    stripes = uniform(count, 0, 0.3) * (across * uniform(count, 0.5, 2)).cos()
    shade = (uniform(count, 0.35, 0.9) + stripes + 0.06 * clouds(image, 30)).clamp(0.1, 1)
    return image * ((1 - where * shade) * (1 - uniform(count, 0, 0.12) * (across > 0))), where


def _dusted(image: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
    """Grey or black crumbs and fibres, which lie above the plane of focus."""
    count = len(image)
    where = inside(shape(image, 4, 14, 2).lerp(shape(image, 1.5, 3), sometimes(count, 0.25)), 1)
    grey = uniform(count, 8, 80) * uniform(count, 0.92, 1.08, 3) * (1 + 0.15 * clouds(image, 30))
    return image.lerp(grey, where * uniform(count, 0.7, 1.1).clamp(max=1)), where


def _partly_blurred(image: Tensor) -> Tensor:
    soft = blurred(image, log_uniform(len(image), 0.5, 3))
    return image.lerp(soft, inside(shape(image, 6, image.shape[-1])))


# From the tissue upwards: each one's class, its share of the slides, and how it is drawn.
ARTEFACTS = (
    (2, 0.4, _folded),
    (3, 0.12, _bubbled),
    (4, 0.1, _edged),
    (1, 0.35, _penned),
    (5, 0.15, _dusted),
)


def bad_slide(fields: Fields, mpp: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """The image from 0 to 255, and the shares of nothing, pen, fold, bubble, edge and dust."""

    def spoiled(number: int, draw: Callable, scene: Tensor, section: Tensor) -> Tensor:
        scene[:, :3], where = draw(scene[:, :3], section)
        scene[:, 3:] *= 1 - where
        scene[:, 3 + number, None] += where
        return scene

    images = fields.choose(mpp * log_uniform(len(mpp), 0.1, 1))
    density, section = good_slide(fields, images, mpp, side)
    image = to_some(0.65, partial(camera.recoloured, strength=0.75, chance=1), to_light(density))
    image = to_some(0.1, _partly_blurred, image)
    scene = torch.cat([image, torch.ones_like(section), *[torch.zeros_like(section)] * 5], 1)
    for number, share, draw in ARTEFACTS:
        to_some(share, partial(spoiled, number, draw), scene, section)
    return to_some(0.2, vignetted, scene[:, :3].clone()), scene[:, 3:]
