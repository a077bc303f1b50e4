"""How close a simulated kmodel comes to its float model, and where it drifts."""
