"""Findings -> decisions, for a photo, an eye or a patient."""
