"""Likelihood, latent diagnostics and reply metrics, each with an interval and a fingerprint."""
