"""Turns what users pass into the data layer's storage, or into an error that names the cause."""
