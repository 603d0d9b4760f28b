"""The built-in model's record: the fingerprint, split, source and patient of each of its public photos."""
