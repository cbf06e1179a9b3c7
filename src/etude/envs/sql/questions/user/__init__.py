"""What a user adds to the generator: notes on their terms, real questions, and a model that rewords."""
