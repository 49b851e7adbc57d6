"""Storage, `Tensor`, primitives, the one `apply` entry, the tape and random state."""
