"""Measures policies and rewards. Nothing here changes a model.

`evaluate` compares policies and returns a `report`, which rests on `statistics` and is drawn by `plot`. `splits` keeps
test tasks held out, `retention` measures what training cost outside the domain, and `gate` decides on a deployment.
`check`, `audit`, `score` and `replay` examine an environment and its rewards. `votes` plays a task several times, and
takes the commonest outcome.
"""
