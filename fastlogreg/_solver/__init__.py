"""One damped descent loop. Knows a penalty and an objective, and nothing of storage."""
