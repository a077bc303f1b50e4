"""Instruction selection for the CPU layers of the two runtimes."""
