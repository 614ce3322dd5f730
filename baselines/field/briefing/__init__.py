"""The pilot's briefing: one page with the map, the POS curves, notes and height profiles."""
