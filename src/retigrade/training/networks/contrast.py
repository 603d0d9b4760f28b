"""Even out a photo's lighting. These run on a batch's device, and inside the exported graph."""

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

    def smoothed(planes: Tensor) -> Tensor:
        cells = functional.avg_pool2d(planes, max(1, size // 40))
        return functional.avg_pool2d(functional.avg_pool2d(cells, 3, 1, 1), 3, 1, 1)

    def enlarged(cells: Tensor) -> Tensor:
        """Bilinear, as two matrix products: ONNX Runtime's own resizing takes four times as long."""
        spread = functional.interpolate(torch.eye(cells.shape[-1], device=cells.device)[None], size, mode="linear")[0]
        with torch.autocast(cells.device.type, enabled=False):
            return (spread.T @ cells) @ spread

    background = smoothed(photos) / (smoothed(field) + 1e-4)
    # The constant keeps the noise of dark parts from being amplified.
    gain = 16 / (background.mean(1, keepdim=True) + 0.1)
    return (photos - enlarged(background)) * (enlarged(gain) * field)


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
