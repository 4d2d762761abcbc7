"""The release, where any module can read it without importing the API."""

__version__ = "0.6.0"
