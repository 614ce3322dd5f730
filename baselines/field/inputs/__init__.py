"""Validation and conversion of the files and options that a user gives to a real search."""
