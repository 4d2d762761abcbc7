"""From the forward pass's terms to the loss and to importance weights, as pure functions; and their schedules."""
