"""The Flax Linen modules.

Shapes in comments use these axes: `rows` (the positions of a packed grid), `sequences` (what an RNN
reads from start to end), `turns` and `vocabulary`; other names are layer widths.
"""
