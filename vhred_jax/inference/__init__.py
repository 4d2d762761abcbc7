"""Running trained weights over whole dialogues, for scoring and for decoding."""
