"""The one price of work: estimated time, plus a charge for the memory that it takes."""
