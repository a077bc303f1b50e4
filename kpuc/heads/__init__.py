"""How a network's outputs become answers: boxes, a mask, or the best classes."""
