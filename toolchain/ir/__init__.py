"""The layer IR: immutable float nodes with static shapes, which print as text and evaluate."""
