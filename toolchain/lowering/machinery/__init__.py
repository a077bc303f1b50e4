"""How maps lie in KPU RAM, and the layers that move, join, frame and transfer them."""
