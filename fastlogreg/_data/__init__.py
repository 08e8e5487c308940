"""Storage, and sums over its rows. Knows nothing of penalties or of labels' names."""
