"""Trunks, heads and the normalisation of their input."""
