"""What the commands do, as functions. Heavy imports wait until the arguments have passed, so mistakes fail at once."""
