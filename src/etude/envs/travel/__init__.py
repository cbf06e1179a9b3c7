"""A trip planner on TravelPlanner's sandbox, and the scoring and export of its plans."""

from etude.envs.travel.env import TravelEnv
from etude.envs.travel.plans.submission import export_plans, score_plans

__all__ = ["TravelEnv", "export_plans", "score_plans"]
