"""After the last step: the quality gate, export and calibration."""
