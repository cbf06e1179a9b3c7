"""What a run reports: each step's metrics, its diagnosis, its summary and its learning curve."""
