"""The quality gate: which pictures get no grade, and what to tell the photographer."""

import math
from collections.abc import Mapping

import numpy as np

from retigrade.grading.findings import Findings
from retigrade.grading.probabilities import Floats
from retigrade.photos.prepare import Prepared

#: What each value of a network's `quality` output is the chance of.
QUALITY_CLASSES = ("gradable", "not_fundus", "dark", "washed_out", "blurred")
ADVICE = {
    "blank": "no retina in the picture: it is blank, or the eye is a tiny part of it; check the flash and lens cap",
    "small": "too small: send the photo as the camera saved it, not a thumbnail",
    "partial": "much of the field is missing: keep the eyelid clear, centre the pupil and do not crop, then retake",
    "several": "more than one eye in the picture: save each eye's photo as a file of its own",
    "widefield": "a wide-field photograph: only ordinary fundus photographs, of about 45 degrees, are graded",
    "off_target": "neither the disc nor the macula is in view: have the patient look at the target, then retake",
    "no_disc": "no optic disc can be made out: take an ordinary 45-degree photo that shows the disc and the macula",
    "grey": "not in colour: take a colour fundus photograph, not a red-free one or a scan",
    "not_fundus": "not a colour fundus photograph: check that this is the right file",
    "dark": "too dark: raise the flash, let the pupil widen and keep the eyelid clear, then retake",
    "washed_out": "washed out: lower the flash, clean the lens and check the working distance, then retake",
    "blurred": "blurred or hazy: refocus, clean the lens and retake; if it stays hazy, refer for an eye examination",
}

_SMALLEST_FIELD = 128
_LEAST_COVERAGE = 0.55  # cameras that cut off the top and bottom leave over 0.7
_LEAST_COLOUR = 1.5
_DARK_LEVEL = 24
_PLAINLY_REFERABLE = 0.9
_LIKELY_REFERABLE = 0.5  # above the referral threshold, which a dark photo's noise often reaches
_QUALITY_WITHOUT_DISC = 0.95


def plain_fault(prepared: Prepared) -> str | None:
    """Those that need no network, by their names in ADVICE."""
    if math.sqrt(math.prod(prepared.field_size)) < _SMALLEST_FIELD:
        return "small"
    sample = prepared.pixels[::8, ::8].transpose(2, 0, 1).copy()
    if np.ptp(sample, axis=0).mean() < _LEAST_COLOUR:
        return "dark" if sample.mean() < _DARK_LEVEL else "grey"
    if prepared.coverage < _LEAST_COVERAGE:
        return "partial"
    return "several" if prepared.has_others else None


def likeliest_fault(quality: Floats) -> str:
    """The name in ADVICE for a refused photo, from the chances of QUALITY_CLASSES."""
    probabilities = dict(zip(QUALITY_CLASSES[1:], quality[1:].tolist(), strict=True))
    # A badly blurred eye hardly looks like one, and "wrong file" would not help its photographer.
    probabilities["not_fundus"] /= 2
    return max(probabilities, key=probabilities.__getitem__)


def anatomy_fault(found: Findings) -> str | None:
    """A wide-field picture's disc is too small to be found, and any dark patch can pass for a fovea."""
    if found.view is None or found.disc:
        return None
    if found.fovea is None:
        return "off_target"
    return "no_disc" if (found.quality or 0) < _QUALITY_WITHOUT_DISC else None


def shows_plain_disease(found: Findings, fault: str, thresholds: Mapping[str, float]) -> bool:
    """Whether a refused picture is an eye to refer. Anything can get a high grade, so it takes lesions and a disc."""
    is_eye = fault not in ("not_fundus", "off_target", "grey", "small") or bool(found.disc and found.fovea)
    return _has_lesions(found, thresholds) and is_eye and (found.p_refer or 0) >= _PLAINLY_REFERABLE


def is_replaceable(found: Findings, fault: str, thresholds: Mapping[str, float]) -> bool:
    """Whether a refused picture shows no sign of disease, nor more of the retina than a good photo would."""
    has_signs = _has_lesions(found, thresholds) and (found.p_refer or 0) >= _LIKELY_REFERABLE
    return not has_signs and fault not in ("several", "widefield")


def _has_lesions(found: Findings, thresholds: Mapping[str, float]) -> bool:
    kinds = thresholds.keys() & found.strengths.keys() & {"haemorrhages", "hard_exudates", "laser_scars"}
    return any(found.strengths[kind] >= thresholds[kind] for kind in kinds)
