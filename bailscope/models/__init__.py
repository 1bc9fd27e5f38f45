"""`Model`, and the interface between it and whatever hosts it."""
