"""What `kpuc.build` and `kpuc.load` are made of."""
