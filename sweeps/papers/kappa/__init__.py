"""Hyunjun Kim's “Representation Geometry Mediates Neural Circuit Formation”."""
