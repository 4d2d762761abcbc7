"""Token arrays -> packed batches of one fixed shape. NumPy only."""
