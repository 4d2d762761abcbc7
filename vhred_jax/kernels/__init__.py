"""Layouts of sequences, and the tuned recurrence and softmax. Nothing here knows of dialogues."""
