"""Data loading, calibration, and the integer weights and tables of a program."""
