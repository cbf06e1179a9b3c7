"""The loop, the advantages, the losses and the learner."""
