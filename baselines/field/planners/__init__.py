"""Route planners: standard patterns, the `best` optimizer, and policies of the envs."""
