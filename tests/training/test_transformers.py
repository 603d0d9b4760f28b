import math

import numpy as np
import pytest
import torch
from timm.models.cait import TalkingHeadAttn
from timm.models.vision_transformer import VisionTransformer
from torch import nn

from retigrade.errors import RetigradeError
from retigrade.training.networks.network import Network
from retigrade.training.networks.pretraining import MaskedModel, Tokenizer, block_mask
from retigrade.training.networks.transformers import create_transformer, fill_trunk
from retigrade.training.objectives import Supervised
from retigrade.training.recipes.plan import load_recipe

SHAPE = {"size": 32, "patch": 8, "depth": 2, "width": 16, "heads": 2, "vocabulary": 8, "ordinal_weight": 0}


def recipe_of(transformer, **changes):
    return load_recipe("default", SHAPE | {"transformer": transformer} | changes)


@pytest.fixture
def lender(monkeypatch):
    torch.manual_seed(0)
    vit = VisionTransformer(img_size=32, patch_size=8, embed_dim=16, depth=2, num_heads=2).eval()
    for parameter in vit.parameters():
        nn.init.normal_(parameter, std=0.3)
    monkeypatch.setattr("timm.create_model", lambda *_, **__: vit)
    return vit


@pytest.mark.parametrize("transformer", ["vit", "deit", "cait", "beit"])
def test_a_filled_trunk_computes_what_the_vit_does(lender, transformer):
    network = create_transformer(recipe_of(transformer).network, pretrained=True).eval()
    photos = torch.rand(2, 3, 32, 32)
    entering = []
    network.blocks[0].register_forward_pre_hook(lambda _, inputs: entering.append(inputs[0]))
    found = network.forward_intermediates(photos, 1, output_fmt="NLC", intermediates_only=True)[0]
    # The prefix tokens differ, so the ViT's blocks are given this network's sequence.
    torch.testing.assert_close(entering[0][:, -16:], lender.patch_embed(photos) + lender.pos_embed[:, 1:])
    torch.testing.assert_close(found, lender.blocks(entering[0])[:, -16:], atol=1e-4, rtol=1e-4)


def test_a_lender_of_another_shape_is_refused(lender):
    with pytest.raises(RetigradeError, match="width 16 and 2 heads"):
        fill_trunk(create_transformer(recipe_of("vit", heads=4).network, pretrained=False), lender)


def test_talking_heads_are_timms():
    torch.manual_seed(0)
    attention = create_transformer(recipe_of("cait").network, pretrained=False).blocks[0].attn
    for parameter in attention.parameters():
        nn.init.normal_(parameter, std=0.3)
    tokens = torch.randn(3, 16, 16)
    torch.testing.assert_close(attention(tokens), TalkingHeadAttn.forward(attention, tokens), atol=1e-4, rtol=1e-4)


def test_the_vits_head_has_128_mish_units():
    hidden, activation, _ = create_transformer(recipe_of("vit").network, pretrained=False).head
    assert (hidden.out_features, type(activation)) == (128, nn.Mish)


def test_distillation_by_hand():
    own, imitation = torch.tensor([[0.5, 0.2, 0.1, 0.1, 0.1]]), torch.tensor([[0.1, 0.1, 0.25, 0.45, 0.1]])
    taught, labels = {"grade": torch.tensor([[0, 0.4, 0.6, 0, 0]]).log()}, {"grade": torch.eye(5)[:1]}

    def loss(**outputs):
        objective = Supervised(recipe_of("vit", ordinal_weight=0), teacher=lambda _: taught)
        return objective.losses(lambda _: outputs, torch.zeros(1), labels, 0)

    hard, soft = loss(grade=own.log(), distilled=imitation.log()), loss(grade=own.log())
    assert hard.item() == pytest.approx(0.5 * math.log(2) + 0.5 * math.log(4))
    assert soft.item() == pytest.approx(0.5 * math.log(2) + 0.5 * (0.4 * math.log(5) + 0.6 * math.log(10)))


@pytest.mark.parametrize(("grid", "hidden"), [(1, 1), (4, 6), (14, 78), (16, 102)])
def test_masks_hide_their_share(grid, hidden):
    random = np.random.default_rng(0)
    assert {int(block_mask(grid, 0.4, random).sum()) for _ in range(20)} == {hidden}


def test_masks_come_in_blocks():
    mask = block_mask(16, 0.4, np.random.default_rng(0)).view(16, 16)
    assert (mask[1:] & mask[:-1]).sum() / mask.sum() > 0.7  # 0.375 if they were scattered


def test_a_hidden_patch_is_unseen_and_only_hidden_ones_count():
    torch.manual_seed(0)
    recipe = recipe_of("beit", normalise="backbone")
    model = MaskedModel(Network.of(recipe), Tokenizer(recipe), recipe).eval()
    photos, hidden = torch.rand(1, 3, 32, 32), block_mask(4, 0.4, np.random.default_rng(0))[None]
    pixels = hidden.view(4, 4).repeat_interleave(8, 0).repeat_interleave(8, 1)
    guesses = model.guesses(photos, hidden)
    torch.testing.assert_close(model.guesses(photos * ~pixels, hidden), guesses)
    assert not torch.allclose(model.guesses(photos * pixels, hidden), guesses)
    surprise = -guesses.log_softmax(1)[0, model.tokenizer.tokens(photos)[0], torch.arange(16)]
    torch.testing.assert_close(model(photos)[0], surprise[hidden[0]].mean())
