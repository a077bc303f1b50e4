"""Everything that takes a kmodel to a board: a flash package, example code and a known-answer test."""
