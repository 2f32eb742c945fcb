"""Finding a study's runs: in HCP and BIDS folders, first levels, manifests and tables of maps."""
