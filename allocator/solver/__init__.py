"""Step order and addresses for any problem. It sees sizes and constraints, never operators."""
