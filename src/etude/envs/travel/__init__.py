"""Two trip planners on TravelPlanner's sandbox, and the scoring and export of their plans."""

from etude.envs.travel.booking.env import BookingEnv
from etude.envs.travel.env import TravelEnv
from etude.envs.travel.plans.submission import export_plans, score_plans

__all__ = ["BookingEnv", "TravelEnv", "export_plans", "score_plans"]
