"""`compile`: the recorder, the graph, its passes, and the plan."""
