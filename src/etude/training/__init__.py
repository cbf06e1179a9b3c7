"""`etude.train` and its loop, which knows no algorithm. Methods and callbacks do the work of each step."""
