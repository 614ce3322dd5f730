"""The env in which one UAV observes raw readings and no belief, so its policy needs memory."""
