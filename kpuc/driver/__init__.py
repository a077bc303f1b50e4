"""Runs the stages in order, from an imported graph to a validated kmodel."""
