"""From arrays to batches. Kept empty, so that the prefetch process starts quickly."""
