"""Even out a photo's lighting. These run on a batch's device, and inside the exported graph."""

import math

import torch
from torch import Tensor
from torch.nn import functional

_TILES, _LEVELS, _CLIP_LIMIT = 8, 256, 2.0


def field_of(photos: Tensor) -> Tensor:
    """1 inside the field of view and 0 outside, where a prepared photo is black."""
    return (photos[:, :1] + photos[:, 1:2] + photos[:, 2:] > 0).to(photos.dtype)


def local_contrast(photos: Tensor) -> Tensor:
    """Each pixel against its surroundings, which cancels a camera's exposure, tint and shading."""
    field, size = field_of(photos), photos.shape[-1]
    with torch.autocast(photos.device.type, enabled=False):
        background = _smoothed(photos) / (_smoothed(field) + 1e-4)
        # The constant keeps the noise of dark parts from being amplified.
        gain = 16 / (background.mean(1, keepdim=True) + 0.1)
        return (photos - _enlarged(background, size)) * (_enlarged(gain, size) * field)


def _smoothed(planes: Tensor) -> Tensor:
    """On a grid of about 40 cells a side. ONNX Runtime sums rows several times as fast as it pools."""
    side = max(1, planes.shape[-1] // 40)
    rows = planes[:, :, : planes.shape[2] // side * side].unflatten(2, (-1, side)).sum(3) / side
    cells = functional.avg_pool2d(rows, (1, side))
    return functional.avg_pool2d(functional.avg_pool2d(cells, 3, 1, 1), 3, 1, 1)


def _enlarged(cells: Tensor, size: int) -> Tensor:
    """Bilinear, as matrix products, which ONNX Runtime does many times as fast as it resizes."""
    count, bands = cells.shape[-1], math.gcd(size, 8)
    spread = functional.interpolate(torch.eye(count, device=cells.device)[None], size, mode="linear")[0]
    # A band of rows depends on the few cells beside it alone.
    reach = min(count, count // bands + 4)
    firsts = (torch.arange(bands, device=cells.device) * count // bands - 1).clamp(0, count - reach)
    beside = firsts[:, None] + torch.arange(reach, device=cells.device)
    down = spread.T.unflatten(0, (bands, -1)).take_along_dim(beside[:, None], 2)
    across: Tensor = (cells @ spread).index_select(2, beside.flatten()).unflatten(2, beside.shape)
    return torch.matmul(down, across).flatten(2, 3)


def standardised(photos: Tensor) -> Tensor:
    """Each photo with a mean of 0 and a deviation of 1."""
    centred = photos - photos.mean((1, 2, 3), keepdim=True)
    return centred / (centred.square().mean((1, 2, 3), keepdim=True) + 1e-6).sqrt()


def clahe(photos: Tensor) -> Tensor:
    """Contrast-limited adaptive histogram equalisation of the luma, on 8x8 tiles; the colours stay."""
    luma = 0.299 * photos[:, 0] + 0.587 * photos[:, 1] + 0.114 * photos[:, 2]
    levels = (luma * (_LEVELS - 1) + 0.5).clamp(0.0, _LEVELS - 1.0).long()
    size = photos.shape[-1]
    tile = torch.arange(size, device=photos.device) * _TILES // size

    def entries(rows: Tensor, columns: Tensor) -> Tensor:
        return ((rows[:, None] * _TILES + columns) * _LEVELS + levels).flatten(1)

    counts = luma.new_zeros(len(photos), _TILES**2 * _LEVELS)
    counts = counts.scatter_add(1, entries(tile, tile), torch.ones_like(luma).flatten(1)).unflatten(1, (-1, _LEVELS))
    clipped = (counts / counts.sum(2, keepdim=True)).clamp(max=_CLIP_LIMIT / _LEVELS)
    curves = (clipped + (1 - clipped.sum(2, keepdim=True)) / _LEVELS).cumsum(2).flatten(1)
    # Each pixel blends the curves of the four nearest tiles.
    place = (torch.arange(size, device=photos.device) * (_TILES / size) - 0.5).clamp(0.0, _TILES - 1.0)
    nearest = ((place.floor().long(), 1 - place % 1), (place.ceil().long(), place % 1))
    equalised = sum(
        curves.gather(1, entries(rows, columns)).view_as(luma) * (down[:, None] * across)
        for rows, down in nearest
        for columns, across in nearest
    )
    return (photos + (equalised - luma)[:, None]).clamp(1 / 255, 1.0) * field_of(photos)
