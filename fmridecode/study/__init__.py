"""Studies: planned from headers, and backed by the cache, a store or servers."""
