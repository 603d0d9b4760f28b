"""BEiT's pre-training, which needs no grades. Each network here returns one loss for each photo."""

import math

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from retigrade.training.networks.network import Network
from retigrade.training.recipes.recipe import Recipe

_PIXELS_PER_TOKEN = 8
_LAST_TEMPERATURE = 1 / 16
_EVENNESS_WEIGHT = 0.02


class Tokenizer(nn.Module):
    """A discrete VAE with one token for each of the transformer's patches."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.side, self.vocabulary = (
            recipe.network.size // recipe.network.patch * _PIXELS_PER_TOKEN,
            recipe.learning.vocabulary,
        )
        self.encoder = nn.Sequential(
            *(nn.Conv2d(3, 32, 4, 2, 1), nn.ReLU(), nn.Conv2d(32, 64, 4, 2, 1), nn.ReLU()),
            *(nn.Conv2d(64, 128, 4, 2, 1), nn.ReLU(), nn.GroupNorm(1, 128), nn.Conv2d(128, self.vocabulary, 1)),
        )
        self.decoder = nn.Sequential(
            *(nn.Conv2d(self.vocabulary, 128, 1), nn.GroupNorm(1, 128), nn.Conv2d(128, 128, 3, 1, 1), nn.ReLU()),
            *(nn.Conv2d(128, 3 * _PIXELS_PER_TOKEN**2, 1), nn.PixelShuffle(_PIXELS_PER_TOKEN)),
        )

    def tokens(self, photos: Tensor) -> Tensor:
        """(photos, patches): each patch's likeliest token."""
        logits: Tensor = self.encoder(self._shrunk(photos))
        return logits.argmax(1).flatten(1)

    def forward(self, photos: Tensor, progress: float = 1) -> Tensor:
        pixels = self._shrunk(photos)
        logits = self.encoder(pixels).float()
        if self.training:  # a soft draw, which hardens as the run goes on
            drawn = functional.gumbel_softmax(logits, _LAST_TEMPERATURE**progress, dim=1)
        else:
            drawn = torch.zeros_like(logits).scatter_(1, logits.argmax(1, keepdim=True), 1)
        # The distance of the tokens' use from a uniform prior; without it, a few tokens take all patches.
        use = logits.softmax(1).mean((0, 2, 3))
        unevenness: Tensor = (use * (use * self.vocabulary + 1e-6).log()).sum()
        losses: Tensor = (self.decoder(drawn).float() - pixels).square().mean((1, 2, 3))
        return losses + _EVENNESS_WEIGHT * unevenness

    def _shrunk(self, photos: Tensor) -> Tensor:
        return functional.interpolate(photos, self.side, mode="area") * 4 - 1


class MaskedModel(nn.Module):
    """Hides blocks of patches from a BEiT, which must name their tokens."""

    def __init__(self, network: Network, tokenizer: Tokenizer, recipe: Recipe) -> None:
        super().__init__()
        self.network, self.tokenizer = network, tokenizer.requires_grad_(False)
        for unused in (network.backbone.fc_norm, network.backbone.head):
            unused.requires_grad_(False)
        self.grid, self.share = recipe.network.size // recipe.network.patch, recipe.learning.masked_share
        self.mask_token = nn.Parameter(torch.zeros(recipe.network.width))
        self.head = nn.Sequential(
            nn.LayerNorm(recipe.network.width), nn.Linear(recipe.network.width, tokenizer.vocabulary)
        )

    def forward(self, photos: Tensor, progress: float = 1) -> Tensor:
        # Validation hides the same patches every time, so that epochs compare.
        random = np.random.default_rng(int(torch.randint(2**31, ())) if self.training else 0)
        hidden = torch.stack([block_mask(self.grid, self.share, random) for _ in photos]).to(photos.device)
        losses = functional.cross_entropy(self.guesses(photos, hidden), self.tokenizer.tokens(photos), reduction="none")
        return (losses * hidden).sum(1) / hidden.sum(1)

    def guesses(self, photos: Tensor, hidden: Tensor) -> Tensor:
        """Logits, shaped (photos, vocabulary, patches)."""
        backbone = self.network.backbone
        with backbone.patch_embed.register_forward_hook(
            lambda _, __, patches: torch.where(hidden[..., None], self.mask_token, patches)
        ):
            features = backbone.forward_features(self.network.normalised(photos))
        logits: Tensor = self.head(features[:, 1:]).float().mT
        return logits


def block_mask(grid: int, share: float, random: Generator) -> Tensor:
    """Hide that share of the patches in rectangles, so that the answer is seldom in a neighbour."""
    hidden = np.zeros((grid, grid), bool)
    wanted = max(1, round(share * grid**2))
    while missing := wanted - int(hidden.sum()):
        area, aspect = random.uniform(min(16, missing), missing), math.exp(random.uniform(-1.2, 1.2))
        height = int(np.clip(round(math.sqrt(area * aspect)), 1, min(grid, missing)))
        width = int(np.clip(area // height, 1, grid))
        top, left = random.integers(grid - height + 1), random.integers(grid - width + 1)
        hidden[top : top + height, left : left + width] = True
    return torch.from_numpy(hidden.ravel())
