"""Several runs side by side: the table of figures, its exports and the HTML page."""
