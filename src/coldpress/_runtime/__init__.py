"""Compiling, caching and loading machine code; the thread pool; memory; programs."""
