"""Several runs side by side: the table of metrics, its exports and the HTML page."""
