"""Training from a Caffe recipe: a solver, its networks and their data."""
