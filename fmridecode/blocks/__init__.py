"""From runs to arrays: windows, the mask and grid, cleaning and the cache."""
