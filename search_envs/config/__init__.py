"""Frozen, validated, JSON-friendly settings."""
