"""People's answers on a photo, and which of them stands."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from retigrade.errors import RetigradeError
from retigrade.grades import Action
from retigrade.grading.findings import Findings, Status
from retigrade.screening.decision import Decision, decide
from retigrade.screening.result import Result


class RefusedError(RetigradeError):
    """A review, correction or upload does not fit what the store holds."""


class ActionNeededError(RefusedError):
    """The grade alone would clear a referral, so the reviewer must choose the action."""


@dataclass(frozen=True, kw_only=True)
class Answer:
    """What a reviewer submits."""

    reviewer: str
    #: None for ungradable.
    grade: int | None
    oedema: bool | None = None
    #: None for the one that the grade and oedema imply.
    action: Action | None = None
    urgent: bool = False
    #: The reviewer could see neither the model's answer nor anyone else's.
    masked: bool = False
    #: It settles a disagreement, in place of all reviews before it.
    arbitrates: bool = False

    @property
    def reviewer_key(self) -> str:
        """The same however the name was typed."""
        return reviewer_key(self.reviewer)

    @property
    def decision(self) -> Decision:
        """On this answer alone."""
        status: Status = "ungradable" if self.grade is None else "graded"
        found = Findings(
            status=status, grade=self.grade, oedema=self.oedema, urgent=self.urgent, chosen_action=self.action
        )
        return decide([(found, None)])


@dataclass(frozen=True, kw_only=True)
class Review(Answer):
    """An answer as it is kept."""

    id: int
    time: datetime
    action: Action = field()

    def repeats(self, answer: Answer) -> bool:
        """Whether the answer says nothing else."""
        return (self.grade, self.oedema, self.decision.rank) == (answer.grade, answer.oedema, answer.decision.rank)


def reviewer_key(name: str) -> str:
    """A name without its case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def opinions_of(reviews: Sequence[Review]) -> tuple[Review, ...]:
    """Each reviewer's latest, from the last arbitration on. The most cautious comes first, and stands."""
    start = max((at for at, review in enumerate(reviews) if review.arbitrates), default=0)
    latest = {review.reviewer_key: review for review in reviews[start:]}
    return tuple(sorted(latest.values(), key=lambda r: (r.decision.rank, -(r.grade or 0), not r.oedema, -r.id)))


def disagree(opinions: Sequence[Review]) -> bool:
    """On the grade, on oedema or on the action."""
    oedema = {opinion.oedema for opinion in opinions} - {None}
    return len(oedema) > 1 or len({(opinion.grade, opinion.decision.rank) for opinion in opinions}) > 1


def as_reviewed(model: Result, review: Review) -> Result:
    """The person's findings in place of the model's. One who confirms the model keeps its reasons."""
    chosen = replace(model, chosen_action=review.action, replaceable=review.action == "retake")
    confirms = (review.grade, bool(review.oedema)) == (model.grade, bool(model.oedema))
    if confirms and review.decision.rank == model.decision.rank:
        # One who said nothing of oedema has not vouched that the macula is in view.
        is_silent = review.oedema is None and review.action == "routine"
        return model if is_silent else replace(chosen, oedema=review.oedema)
    return replace(
        chosen,
        status="ungradable" if review.grade is None else "graded",
        grade=review.grade,
        oedema=review.oedema,
        urgent=review.urgent,
        plain_disease=False,
        fault=None,
        probabilities=None,
        p_urgent=None,
        p_oedema=None,
        laser_scars=None,
    )


def with_action(answer: Answer, standing: Result) -> Answer:
    """The answer with its action and urgency spelt out. `standing` is the photo as it was before.

    Raises ActionNeededError where a referral would go or stay in passing, and RefusedError where it clears an eye
    that it could not grade.
    """
    decision = answer.decision
    # Oedema that was already suspected may only have been left ticked.
    own = replace(answer, oedema=answer.oedema and not standing.oedema).decision
    if answer.action is None and not answer.masked and standing.action == "refer" and own.action != "refer":
        cause = standing.reason or f"grade {standing.grade}"
        raise ActionNeededError(f"this photo stands as a referral ({cause}). Choose your action to save.")
    if answer.grade is None and decision.action == "routine":
        raise RefusedError("an ungradable photo cannot clear an eye: ask for a retake, refer, or set the photo aside")
    return replace(answer, action=decision.action, urgent=decision.urgent)
