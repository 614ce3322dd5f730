"""The env in which scouts with long-range sensors guide rescuers by radio."""
