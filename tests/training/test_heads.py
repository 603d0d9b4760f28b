import torch

from retigrade.grades import LESIONS
from retigrade.training.networks.heads import oedema_by_definition
from retigrade.training.networks.quality_head import GRADABLE, NOT_FUNDUS, QualityHead


def test_exudates_count_toward_oedema_only_near_the_fovea():
    lesions, landmarks = torch.full((3, len(LESIONS), 40, 40), -8.0), torch.full((3, 2, 40, 40), -8.0)
    landmarks[:, 1, 20, 20] = 8
    lesions[0, LESIONS.index("hard_exudates"), 21:23, 21:23] = 8
    lesions[1, LESIONS.index("hard_exudates"), 32:34, 32:34] = 8
    lesions[2, LESIONS.index("haemorrhages"), 21:23, 21:23] = 8
    logits = oedema_by_definition({"oedema": torch.zeros(3, 1), "lesions": lesions, "landmarks": landmarks})
    assert logits[:, 0].round().tolist() == [4, -4, -4]


def test_more_doubt_than_clear_photos_leave_refuses_a_picture():
    torch.manual_seed(0)
    real = torch.randn(500, 4)
    head = QualityHead(real).eval()

    def quality(margin):
        head.faults[-1].bias.data[[GRADABLE, NOT_FUNDUS]] = torch.tensor([1 - margin, margin]).log() + 20
        return head(real[:1])[0, GRADABLE]

    for layer in (head.faults[-1], head.haze):
        layer.weight.data.zero_()
    head.haze.bias.data.fill_(-20)
    assert quality(0.3) > 0.6
    quality(0.01)
    head.fit_not_fundus_threshold(real)
    assert quality(0.3) < 0.01 < 0.9 < quality(0.05)
