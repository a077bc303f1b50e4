"""What a kmodel holds and what it costs, for the terminal, as JSON and as a page."""
