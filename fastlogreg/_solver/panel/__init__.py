"""Block elimination: the Newton system of a model with many fixed effects."""
