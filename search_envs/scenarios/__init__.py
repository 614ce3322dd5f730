"""The shipped scenarios, and the script that generates their maps."""
