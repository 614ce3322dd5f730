"""Per-episode bookkeeping for policies: progress, cached state and step metrics."""
