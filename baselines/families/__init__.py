"""The record that describes a family of envs, and the base classes that families extend."""
