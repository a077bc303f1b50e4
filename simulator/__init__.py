"""Runs kmodel bytes as the firmware does."""
