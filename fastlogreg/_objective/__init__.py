"""The two parts of the objective function: losses and penalties."""
