"""Dyna-Q and Dyna-Q+: Q-learning from real steps, and from steps that a model imagines."""
