"""Where a reward is tried: a world with a team, or the episodes of a tool agent."""
