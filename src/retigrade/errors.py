"""Errors whose message is written for the user."""


class RetigradeError(Exception):
    """Wrong use or unusable input. The message names the cause."""


class UnreadablePhotoError(RetigradeError):
    """A file cannot be decoded as one photo."""


class DataError(RetigradeError):
    """A label table or data folder cannot be used as it is."""


class ModelError(RetigradeError):
    """A model folder is missing, damaged or from a later release."""
