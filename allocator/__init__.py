"""Step order and addresses, from sizes, lifetimes and placement constraints alone."""
