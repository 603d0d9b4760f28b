"""Metrics, their intervals, and fitting calibration and thresholds."""
