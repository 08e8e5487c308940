"""Many models in one call: labels, groups, resamples and candidate columns."""
