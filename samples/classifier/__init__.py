"""A small residual classifier, from training to a flash package."""
