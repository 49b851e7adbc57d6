"""One file for each family of ops. Importing a family attaches its methods to `Tensor`."""
