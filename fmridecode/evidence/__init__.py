"""What makes an accuracy believable: baselines, controls, tests, audits and maps."""
