"""A small detector of drawn shapes, from training to a flash package."""
