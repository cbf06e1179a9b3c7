"""The booking agent: the travel planner's trips and checker, behind tools that keep an episode short."""
