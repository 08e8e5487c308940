"""The hot loop and gradient descent under the textbook's names."""
