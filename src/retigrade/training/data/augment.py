"""Make a batch look as if other cameras took it. Runs on the batch's device."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from retigrade.training.data.labels import Labels
from retigrade.training.networks.contrast import clahe, field_of
from retigrade.training.recipes.recipe import Augmentation

# A photo tells left from right only while the line from disc to fovea stays near the horizontal.
_MOST_TILT = math.radians(30)


@torch.no_grad()
def augment(photos: Tensor, labels: Labels, settings: Augmentation) -> tuple[Tensor, Labels]:
    """Take and return RGB in 0-1, black outside the field, and the labels that then hold. They may be empty."""
    photos = photos.contiguous()
    field = field_of(photos)
    for share, change in (
        (settings.clahe, clahe),
        (settings.low_resolution, _lower_resolution),
        (settings.sharpen, _sharpen),
    ):
        photos = _for_some(photos, share, change)
    # The field is moved as a fourth plane, so that its new edge is as hard as a prepared photo's.
    motion = _motion(photos, settings)
    is_cut = torch.zeros(len(photos), dtype=torch.bool, device=photos.device)
    if labels and settings.off_centre:
        # Not those with lesions: enlarged, a microaneurysm would pass for a haemorrhage.
        may_cut = labels["landmarks"].isfinite().flatten(1).any(1) & (labels["lesions"].flatten(1).amax(1) == 0)
        is_cut = may_cut & (_uniform(photos, 0, 1).flatten() < settings.off_centre)
        motion = torch.where(is_cut[:, None, None], _off_centre(motion), motion)
    moved = _move(torch.cat([photos * field, field], dim=1), motion)
    field = _for_some((moved[:, 3:] > 0.99).float(), settings.outline, _other_outline)
    field[is_cut] = _other_outline(field[is_cut])
    photos = _recolour(moved[:, :3], field, settings)
    for share, change in (
        (settings.brightness, partial(_brighten, settings=settings)),
        (settings.contrast, partial(_change_contrast, settings=settings)),
        (settings.noise, _add_noise),
        (settings.jpeg, _compress),
    ):
        photos = _for_some(photos, share, change)
    photos = (photos.clamp_(1 / 255, 1) * field).contiguous(memory_format=torch.channels_last)
    return photos, labels and _moved_labels(labels, motion, field, is_cut)


def _uniform(photos: Tensor, low: float, high: float, channels: int = 1) -> Tensor:
    return torch.empty(len(photos), channels, 1, 1, device=photos.device).uniform_(low, high)


def _factor(photos: Tensor, strength: float, channels: int = 1) -> Tensor:
    return _uniform(photos, -strength, strength, channels).exp()


def _for_some(photos: Tensor, share: float, change: Callable[[Tensor], Tensor]) -> Tensor:
    if not share:
        return photos
    chosen = (torch.rand(len(photos)) < share).nonzero()[:, 0].to(photos.device)  # drawn on the CPU: no GPU wait
    return photos.index_copy(0, chosen, change(photos[chosen])) if len(chosen) else photos


def _axes(photos: Tensor) -> tuple[Tensor, Tensor]:
    line = (torch.arange(photos.shape[-1], device=photos.device) + 0.5) * 2 / photos.shape[-1] - 1
    return line.view(1, 1, 1, -1), line.view(1, 1, -1, 1)


def _motion(photos: Tensor, settings: Augmentation) -> Tensor:
    """(photos, 2, 3): from a place in the new photo to its place in the old one."""
    angle = _uniform(photos, -1, 1) * math.radians(settings.rotation)
    angle = angle.abs() if settings.one_way else angle
    zoom, aspect = _factor(photos, settings.zoom), _factor(photos, settings.aspect / 2)
    zoom = _for_some(zoom, settings.crop, lambda chosen: chosen * settings.crop_fraction)
    across = zoom * aspect * torch.where(_uniform(photos, 0, 1) < settings.flip, -1, 1)
    down = _for_some(zoom / aspect, settings.flip_down, torch.neg)
    cos, sin, shift = angle.cos(), angle.sin(), torch.zeros_like(angle)
    return torch.cat([across * cos, -across * sin, shift, down * sin, down * cos, shift], dim=1).view(-1, 2, 3)


def _off_centre(motion: Tensor) -> Tensor:
    """A smaller part of the field, anywhere inside it."""
    part, direction = _uniform(motion, 0.55, 0.85)[..., 0], _uniform(motion, 0, 2 * math.pi)[..., 0]
    return torch.cat([motion[..., :2] * part, (1 - part) * torch.cat([direction.cos(), direction.sin()], 1)], dim=2)


def _move(planes: Tensor, motion: Tensor) -> Tensor:
    x, y = _axes(planes)
    terms = motion[..., None, None]
    grid = terms[:, :, 0] * x + (terms[:, :, 1] * y + terms[:, :, 2])
    return functional.grid_sample(planes, grid.permute(0, 2, 3, 1), align_corners=False)


def _moved_labels(labels: Labels, motion: Tensor, field: Tensor, is_cut: Tensor) -> Labels:
    turn, shift = motion[..., :2], motion[..., 2]
    in_view = functional.adaptive_avg_pool2d(field, labels["lesions"].shape[-1]) > 0.5
    # Mirrored or turned half round, a left eye looks like a right one.
    level = turn[:, :1, 0] / turn[:, :, 0].norm(dim=1, keepdim=True)
    eye = torch.where(level > 0, labels["eye"], 1 - labels["eye"])
    # What was cut away may have held the worst of the disease.
    is_cut = is_cut[:, None]
    return labels | {
        "lesions": ((_move(labels["lesions"], motion) > 0.3) & in_view).float(),
        "landmarks": (labels["landmarks"] - shift[:, None]) @ torch.linalg.inv(turn).mT,
        "eye": eye.masked_fill((level.abs() < math.cos(_MOST_TILT)) | is_cut, torch.nan),
        "grade": torch.where(is_cut, labels["grade"].flip(1).cummax(1).values.flip(1), labels["grade"]),
        **{name: labels[name].masked_fill(is_cut, torch.nan) for name in ("oedema", "other_disease", "gradable")},
    }


def _other_outline(field: Tensor) -> Tensor:
    x, y = _axes(field)
    return field * (x**2 + y**2 < _uniform(field, 0.92, 1.1) ** 2) * (y.abs() < _uniform(field, 0.8, 1.1))


def _recolour(photos: Tensor, field: Tensor, settings: Augmentation) -> Tensor:
    strength = settings.colour
    mean = (photos * field).sum((2, 3), keepdim=True) / field.sum((2, 3), keepdim=True).clamp(min=1)
    photos = torch.lerp(mean, photos, _factor(photos, strength))
    photos = torch.lerp(photos.mean(1, keepdim=True), photos, _factor(photos, 1.5 * strength).clamp(max=1 + strength))
    x, y = _axes(photos)
    tilt_x, tilt_y, vignette = _uniform(photos, -settings.shading, settings.shading, 3).split(1, dim=1)
    light = (1 + tilt_x * x + vignette * (x**2 - 0.25)) * (1 + tilt_y * y + vignette * (y**2 - 0.25))
    photos.mul_(light).mul_(_factor(photos, strength) * _factor(photos, strength / 2, channels=3))
    return photos.clamp_(1e-4, 1).log_().mul_(_factor(photos, strength)).exp_()


def _brighten(photos: Tensor, settings: Augmentation) -> Tensor:
    return photos + _uniform(photos, -settings.brightness_delta, settings.brightness_delta)


def _change_contrast(photos: Tensor, settings: Augmentation) -> Tensor:
    factor = settings.least_contrast + _uniform(photos, 0, 1) * (settings.most_contrast - settings.least_contrast)
    return torch.lerp(photos.mean((2, 3), keepdim=True), photos, factor)


def _filtered_inside_field(photos: Tensor, smooth: Callable[[Tensor], Tensor]) -> Tensor:
    """Dividing by the filtered field keeps the black surround from bleeding in."""
    return smooth(photos) / smooth(field_of(photos)).clamp(min=0.01)


def _lower_resolution(photos: Tensor) -> Tensor:
    """Some data sets are all small photos; sharpness must not tell the network where one is from."""
    size = photos.shape[-1]
    small = round(size * float(torch.empty(1).uniform_(0.5, 0.8)))

    def there_and_back(planes: Tensor) -> Tensor:
        shrunk = functional.interpolate(planes, small, mode="bilinear", antialias=True)
        return functional.interpolate(shrunk, size, mode="bilinear")

    return _filtered_inside_field(photos, there_and_back)


def _sharpen(photos: Tensor) -> Tensor:
    def summed(planes: Tensor) -> Tensor:
        """Over 3x3 pixels, several times as fast as pooling is on a CPU."""
        padded = functional.pad(planes, (1, 1, 1, 1))
        across = padded[..., :-2] + padded[..., 1:-1] + padded[..., 2:]
        return across[..., :-2, :] + across[..., 1:-1, :] + across[..., 2:, :]

    blurred = _filtered_inside_field(photos, summed)
    return torch.lerp(blurred, photos, _uniform(photos, 1, 2.5))


def _add_noise(photos: Tensor) -> Tensor:
    return photos + torch.randn_like(photos) * _uniform(photos, 0, 0.012)


def _compress(photos: Tensor) -> Tensor:
    """JPEG's loss: round the cosine transform of each 8x8 block, coarser at high frequencies."""
    size = photos.shape[-1]
    index = torch.arange(8, device=photos.device)
    cosines = torch.cos((2 * index + 1) * index[:, None] * math.pi / 16) / 2
    cosines[0] /= math.sqrt(2)
    blocks = functional.pad(photos, (0, -size % 8, 0, -size % 8)).unfold(2, 8, 8).unfold(3, 8, 8)
    step = _uniform(photos, 0.5, 2.5)[..., None, None] * (2 + index + index[:, None]) / 255
    rounded = cosines.T @ ((cosines @ blocks @ cosines.T / step).round() * step) @ cosines
    return rounded.transpose(3, 4).flatten(4).flatten(2, 3)[..., :size, :size]
