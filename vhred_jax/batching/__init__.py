"""Token arrays -> padded or packed batches. NumPy only."""
