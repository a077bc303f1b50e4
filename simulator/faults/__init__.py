"""What would go wrong on the chip. The simulator stops at the first fault, and the validator lists all."""
