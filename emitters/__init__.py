"""The files that kpuc reads and writes: kmodels, sidecars and flash packages."""
