"""The run viewer. It only reads, and only the folders that it was given and their models' tokenizers."""
