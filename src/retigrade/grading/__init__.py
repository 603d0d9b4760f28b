"""One photo -> findings: the networks, the quality gate and calibration."""
