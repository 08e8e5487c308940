"""A fitted model for use elsewhere: its description, and the translations of that."""
