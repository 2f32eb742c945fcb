"""Finding a study's runs: in HCP and BIDS folders, manifests and tables of maps."""
