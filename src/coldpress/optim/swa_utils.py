"""Averaging a model's weights over the steps of training."""
