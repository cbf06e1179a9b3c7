"""A user's own agent, which runs its own loop and reaches the policy as an endpoint."""
