"""What analyses are made of: titled tables, rates with intervals, and a style for figures."""
