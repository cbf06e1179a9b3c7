"""The one learner, its examples, losses and optimizers."""
