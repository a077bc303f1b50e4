"""Finds on the computer what would go wrong on the board, in anyone's kmodel."""
