"""The run folder: what a training run stores, and how it is read back."""
