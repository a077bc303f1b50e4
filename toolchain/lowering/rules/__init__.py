"""The ways in which the KPU does the IR's layers. `table` says which apply to each."""
