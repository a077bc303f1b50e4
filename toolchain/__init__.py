"""The chip's facts, the layer IR, and the passes from a model to a float KPU program."""
