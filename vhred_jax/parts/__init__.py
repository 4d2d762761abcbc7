"""A user's own parts of the model or of its training. docs/changing-the-model.md says what each must offer."""
