"""The task interface, the registry, and what builds a task from an id and settings."""
