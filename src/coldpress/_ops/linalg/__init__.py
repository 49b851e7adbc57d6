"""Dense linear algebra, which loads on first use.

Decompositions and solves are primitives that NumPy computes. Their gradients, and all the rest, are ordinary ops.
"""
