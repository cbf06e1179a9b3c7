"""The run viewer. It only reads, and only what lies inside the folders that it was given."""
