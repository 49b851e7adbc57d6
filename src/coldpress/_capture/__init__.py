"""Capturing what a model computes, for writing it out in another form.

Python always sees plain integers, so sizes cannot be symbols while a model runs. It is run at several sizes instead.
`tracing` notes the calls of one run, `probing` chooses the sizes and lays the runs side by side, and `formulas`
explains each number that differs between them by the sizes of tensors. What does not line up is refused.
"""
