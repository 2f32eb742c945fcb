"""What makes a score believable: baselines, controls, the leakage audit and the delay check."""
