"""The International Clinical Diabetic Retinopathy (ICDR) scale, and what else is seen in a fundus."""

from typing import Literal

GRADE_LABELS = ("No DR", "Mild NPDR", "Moderate NPDR", "Severe NPDR", "Proliferative DR")
GRADE_COUNT = len(GRADE_LABELS)
FIRST_REFERABLE_GRADE = 2
FIRST_SEVERE_GRADE = 3

GradeRule = Literal["median", "most_likely"]
Eye = Literal["left", "right"]
EYES: tuple[Eye, ...] = ("left", "right")
Action = Literal["refer", "retake", "routine"]

LESIONS = ("microaneurysms", "haemorrhages", "hard_exudates", "soft_exudates", "laser_scars")
LANDMARKS = ("disc", "fovea")
