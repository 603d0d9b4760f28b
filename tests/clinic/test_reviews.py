"""Several graders: explicit actions, disagreement, arbitration and agreement."""

import pytest
from clinic.store_samples import PRECAUTION, actions, add, add_pair, review, rows, visit_of
from sklearn.metrics import cohen_kappa_score

from retigrade.clinic.agreement import agreements
from retigrade.clinic.store import ActionNeededError, Answer, RefusedError


@pytest.mark.parametrize(
    "suspected",
    [PRECAUTION, {"oedema": True}, {"laser_scars": True}, {"urgent": True}, {"grade": None, "plain_disease": True}],
)
@pytest.mark.parametrize("grade", [0, 1])
def test_only_an_explicit_action_clears_a_referral(store, suspected, grade):
    photo = add(store, "1_left.jpg", **suspected)
    add(store, "1_right.jpg")
    with pytest.raises(ActionNeededError):
        review(store, photo, grade, oedema="oedema" in suspected)
    assert store.photo(photo).reviews == ()
    for action in ("refer", "routine", "retake"):
        review(store, photo, grade, oedema=False, action=action)
        assert actions(store) == [("1", action)]
    assert [review.action for review in store.photo(photo).reviews] == ["refer", "routine", "retake"]


@pytest.mark.parametrize(
    ("grade", "oedema", "expected"),
    [(1, False, "routine"), (1, True, "refer"), (2, False, "refer"), (3, False, "urgent"), (None, False, "retake")],
)
def test_a_grade_implies_its_action(store, grade, oedema, expected):
    saved = review(store, add(store, "1_left.jpg"), grade, oedema=oedema)
    assert ("urgent" if saved.urgent else saved.action) == expected


def test_confirming_the_model_keeps_its_reasons(store):
    review(store, add(store, "1_left.jpg", laser_scars=True), 0, action="refer")
    assert "laser scars" in rows(store)[0]["reason"]


def test_a_reviewer_vouches_for_the_macula_only_by_judging_oedema(store):
    photo = add(store, "1_left.jpg", shows_macula=False)
    add(store, "1_right.jpg")
    for oedema, action in ((None, "retake"), (False, "routine")):
        review(store, photo, 0, oedema=oedema)
        assert actions(store) == [("1", action)]


def test_nothing_unseen_is_cleared(store):
    unreadable, lost = add(store, "1_left.jpg", None, status="unreadable"), add(store, "1_right.jpg")
    with pytest.raises(RefusedError, match="ungradable photo cannot clear"):
        review(store, lost, None, action="routine")
    store.photo(lost).path.unlink()
    for photo in (unreadable, lost):
        with pytest.raises(RefusedError, match="no picture"):
            review(store, photo, 0)


def test_who_decided(store):
    left, right = add_pair(store, 1)
    seen = []
    for photo, reviewer in ((None, None), (left, "Grader 1"), (right, "Grader 2")):
        if photo:
            review(store, photo, 0, reviewer)
        seen.append((rows(store)[0]["decided_by"], rows(store)[0]["review"], visit_of(store, left).checked_by))
    assert seen == [
        ("model", "unreviewed", ()),
        ("model; Grader 1", "partly_reviewed", ()),
        ("Grader 1; Grader 2", "reviewed", ("Grader 1", "Grader 2")),
    ]
    add(store, "1_left_2.jpg", 3)
    assert (actions(store), visit_of(store, left).checked_by) == ([("1", "refer")], ())


def test_disagreement_is_kept_and_the_cautious_stands_until_arbitration(store):
    left, right = add_pair(store, 1)
    review(store, right, 0)
    review(store, left, 2)
    review(store, left, 0, "Grader 2", masked=True)
    assert (actions(store), store.lists.sizes()["disputed"]) == ([("1", "refer")], 1)
    assert visit_of(store, left).checked_by == ()
    ruling = Answer(reviewer="Grader 3", grade=1, action="routine", arbitrates=True)
    with pytest.raises(RefusedError, match="Grader 2 has just reviewed"):
        store.review(left, ruling, last_seen=2)
    store.review(left, ruling, last_seen=3)
    assert (actions(store), store.lists.sizes()["disputed"]) == ([("1", "routine")], 0)
    assert [review.grade for review in store.photo(left).reviews] == [2, 0, 1]
    review(store, left, 2)
    assert visit_of(store, left).disputed


def test_one_reviewer_has_one_opinion_and_a_repeat_is_one_review(store):
    photo = add(store, "1_left.jpg")
    for name, grade in (("Grader 1", 2), ("Grader 1", 2), ("grader  1", 3)):
        review(store, photo, grade, name)
    assert ([review.grade for review in store.photo(photo).reviews], store.photo(photo).disputed) == ([2, 3], False)
    with pytest.raises(RefusedError, match="another window"):
        store.review(photo, Answer(reviewer="Grader 1", grade=4), last_seen=0)


def test_agreement_rests_on_first_answers(store):
    model, first, second = [0, 1, 2, 3, 4, 0], [0, 2, 2, 4, 4, None], [1, 2, 2, 3, 2, None]
    for number, grades in enumerate(zip(model, first, second, strict=True)):
        photo = add(store, f"{number}_left.jpg", grades[0])
        review(store, photo, grades[1], "B")
        review(store, photo, grades[2], "A", masked=True)
        review(store, photo, 4, "A")
        review(store, photo, 2, "C", arbitrates=True)
    between, a_with_model, b_with_model = agreements(store.reviewed_photos())
    assert (between.first, between.second, between.photos, between.masked) == ("A", "B", 6, 6)
    assert (between.same_grade, between.same_action, between.same_oedema) == (0.5, 1, None)
    for pair, grades in ((between, (first, second)), (a_with_model, (second, model)), (b_with_model, (first, model))):
        expected = cohen_kappa_score(grades[0][:5], grades[1][:5], labels=range(5), weights="quadratic")
        assert pair.kappa == pytest.approx(expected)
    assert (b_with_model.second, b_with_model.masked) == (None, 0)
