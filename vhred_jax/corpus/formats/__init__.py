"""One small reader for each format, behind the interface in `base`."""
