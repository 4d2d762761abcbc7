"""Generating replies."""
