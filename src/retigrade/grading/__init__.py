"""Photos -> results: the networks, the quality gate, calibration and referral."""
