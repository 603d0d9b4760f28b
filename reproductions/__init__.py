"""The two papers' experiments. From the repository's root: python -m reproductions.eit, or reproductions.fedddr."""
