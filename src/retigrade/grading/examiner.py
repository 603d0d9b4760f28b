"""Run a model on one picture."""

from dataclasses import replace

import numpy as np

from retigrade.grades import FIRST_SEVERE_GRADE, LESIONS, Eye
from retigrade.grading.findings import Findings
from retigrade.grading.gate import (
    ADVICE,
    anatomy_fault,
    is_replaceable,
    likeliest_fault,
    plain_fault,
    shows_plain_disease,
)
from retigrade.grading.member import Member, Outputs
from retigrade.grading.probabilities import blend, choose_grade, combine, sigmoid, with_lesions
from retigrade.grading.signs import Anatomy, in_photo, strengths_of
from retigrade.models.folder import Model
from retigrade.models.manifest import NETWORK_FILE
from retigrade.photos.fingerprint import fingerprint
from retigrade.photos.picture import Picture, decoded_once
from retigrade.photos.prepare import Prepared, prepare, reduction_for

_PLAIN_EYE = 0.95


class Examiner:
    """Many threads may use it at once."""

    def __init__(self, model: Model, gate: bool) -> None:
        self._model, self._thresholds = model, model.manifest.calibration.thresholds
        self._gate = model.manifest.gate if gate else None
        self._members = [Member(network, gate and not position) for position, network in enumerate(model.networks)]
        self._reader = model.networks.index(model.reader)

    def examine(self, picture: Picture, explain: bool, embed: bool = False) -> Findings:
        """Raise UnreadablePhotoError if it cannot be decoded, and ModelError if the model has no embedding to give."""
        manifest, gate = self._model.manifest, self._gate
        # A single network must see exactly what it was trained on; an ensemble's share the finest decoding.
        largest = max(manifest.size, manifest.gate.size) if manifest.ensemble else manifest.size
        decoded = decoded_once(picture, reduction_for(picture.short_side, largest))
        sizes = {member.size for member in self._members} | ({gate.size} if gate else set())
        prepared = {size: square for size in sizes if (square := prepare(decoded, size))}
        if len(prepared) < len(sizes):
            return Findings(status="ungradable", fault=ADVICE["blank"], replaceable=True)
        shown = prepared[manifest.size]
        if gate and manifest.failure:
            return Findings(status="ungradable", fault=f"this model cannot grade: {manifest.failure}", prepared=shown)
        outputs = [member.run(prepared[member.size].pixels) for member in self._members]
        found = self._with_signs(self._graded(outputs, shown), outputs[self._reader], shown)
        if embed:
            embeddings = map(Member.embedding, self._members, outputs, strict=True)
            found = replace(found, embedding=np.concatenate(list(embeddings)))
        if gate:
            if fault := picture.out_of_scope or plain_fault(shown):
                return self._refused(found, fault)
            judged = (
                outputs[0] if gate.file == NETWORK_FILE else self._members[0].run(prepared[gate.size].pixels, gate.file)
            )
            found = replace(found, quality=float(judged["quality"][0]))
            fault = (
                likeliest_fault(judged["quality"]) if judged["quality"][0] < gate.threshold else anatomy_fault(found)
            )
            if fault:
                return self._refused(found, fault)
        return self._explained(outputs, found) if explain else found

    def _graded(self, outputs: list[Outputs], prepared: Prepared) -> Findings:
        manifest, calibration = self._model.manifest, self._model.manifest.calibration
        each = np.array([member.probabilities(found) for member, found in zip(self._members, outputs, strict=True)])
        if manifest.ensemble:
            probabilities, grade = combine(
                each, manifest.weights, manifest.ensemble.combination, manifest.grade_rule, calibration.temperature
            )
        else:
            probabilities, grade = each[0], choose_grade(each[0], manifest.grade_rule)
        return Findings(
            status="graded",
            grade=int(grade),
            probabilities=tuple(probabilities.tolist()),
            referral_threshold=calibration.referral_threshold,
            strengths=strengths_of(outputs[self._reader], probabilities),
            members=dict(zip(self._model.members, map(tuple, each.tolist()), strict=False)),
            prepared=prepared,
            fingerprint=fingerprint(prepared.pixels).tobytes().hex(),
        )

    def _with_signs(self, found: Findings, outputs: Outputs, prepared: Prepared) -> Findings:
        """A head is used only if it has a threshold, which it earns on validation photos."""
        strengths = {name: found.strengths[name] for name in self._thresholds if name in found.strengths}
        reached = {name: strength >= self._thresholds[name] for name, strength in strengths.items()}
        if "landmarks" in strengths:
            anatomy = Anatomy.of(outputs["landmarks"], self._thresholds["landmarks"])
            disc, fovea = (in_photo(point, prepared.box) for point in (anatomy.disc, anatomy.fovea))
            found = replace(
                found,
                view=anatomy.view,
                shows_macula=anatomy.shows_macula(reached.get("oedema") or found.reaches_threshold),
                disc=disc,
                fovea=fovea,
                eye_seen=anatomy.eye,
            )
        if "eye" in strengths:
            eye: Eye = "right" if reached["eye"] else "left"
            is_plain = max(strengths["eye"], 1 - strengths["eye"]) >= _PLAIN_EYE and found.eye_seen == eye
            found = replace(found, eye_seen=eye, eye_is_plain=is_plain)
        if found.shows_macula is not False:
            found = replace(found, oedema=reached.get("oedema"), p_oedema=strengths.get("oedema"))
        return replace(
            found,
            urgent=reached["urgent"] or (found.grade or 0) >= FIRST_SEVERE_GRADE if "urgent" in reached else None,
            p_urgent=strengths.get("urgent"),
            laser_scars=reached.get("laser_scars"),
            p_other_disease=strengths.get("other_disease"),
        )

    def _refused(self, found: Findings, fault: str) -> Findings:
        kept = {name: getattr(found, name) for name in ("quality", "prepared", "embedding")}
        refused = Findings(status="ungradable", fault=ADVICE[fault], **kept)
        if not shows_plain_disease(found, fault, self._thresholds):
            view = found.view if found.disc and found.fovea else None
            return replace(refused, view=view, replaceable=is_replaceable(found, fault, self._thresholds))
        advice = ADVICE["blurred" if fault == "not_fundus" else fault].partition(":")[0]
        return replace(refused, fault=advice, plain_disease=True, urgent=found.urgent, p_urgent=found.p_urgent)

    def _explained(self, outputs: list[Outputs], found: Findings) -> Findings:
        if "lesions" in outputs[self._reader]:
            maps = zip(LESIONS, sigmoid(outputs[self._reader]["lesions"]), strict=True)
            found = replace(found, lesions={kind: each for kind, each in maps if kind in self._thresholds})
        heats = {at: heat for at, member in enumerate(self._members) if (heat := member.maps(outputs[at]))}
        if not heats:
            return found
        weights = self._model.manifest.weights
        heat_map = blend([heat for _, heat in heats.values()], [weights[at] for at in heats])
        if outlined := [each * (each >= self._thresholds[kind]) for kind, each in found.lesions.items()]:
            heat_map = with_lesions(heat_map, np.max(outlined, axis=0))
        return replace(
            found,
            heat_map=heat_map,
            class_maps={name: heats[at][0] for at, name in enumerate(self._model.members) if at in heats},
        )
