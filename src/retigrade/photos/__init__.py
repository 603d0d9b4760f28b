"""Bytes -> RGB -> field of view -> network input: the one path for training and grading."""
