"""Running a graph: order, retries, staging and executors."""
