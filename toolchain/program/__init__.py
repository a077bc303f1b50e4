"""The lowered program: one step for each thing that the firmware does, still in float."""
