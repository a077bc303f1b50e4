"""From a graph to KPU layers and addresses, with the CPU only where nothing else works."""
