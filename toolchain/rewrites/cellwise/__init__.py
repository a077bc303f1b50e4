"""Moves the work that follows a flattening, such as a detector's decoding, back onto the maps."""
