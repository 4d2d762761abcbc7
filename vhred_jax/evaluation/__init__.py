"""Held-out likelihood and latent diagnostics."""
