"""`fold`: each example's Python runs in turn, its ops are put off, and like ones then run as one.

Recording is what costs, so an op leaves behind only a number for each operand. It joins a `Step`, which is all the like
ops at one depth, and its result is a row of that step's `Group`. Steps run by `vmap`'s rules, on the ordinary tape.
"""
