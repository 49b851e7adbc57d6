"""The same loops for a GPU, where neighbouring threads must touch neighbouring elements, and there are many."""
