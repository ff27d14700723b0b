"""Decide whether an edit does what its remedy means, and whether that remedy is right."""
