"""Does to a job what real training and real clusters do."""
