"""Encoders of a plan as mission files for ground stations and as geodata for map viewers."""
