"""Plans: their two formats, how they are read and checked, and the submission files of the benchmark."""
