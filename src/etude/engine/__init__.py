"""The token tree: sampling, scoring and the backward pass, with each distinct prefix computed once."""
