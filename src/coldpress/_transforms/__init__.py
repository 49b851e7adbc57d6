"""Functions from functions: batching, and derivatives in either direction."""
