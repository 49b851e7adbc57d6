"""Processes that work together, over MPI. `coldpress.distributed` is its public face."""
