"""Small fast policies for worlds with several agents."""
