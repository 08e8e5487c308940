"""Smaller or easier problems whose solutions expand to a solution or a start of the original."""
