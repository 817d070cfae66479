"""People's notes on sessions and rows, and the failure modes that group them."""
