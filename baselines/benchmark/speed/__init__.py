"""The speed benchmark: the envs, the planners and other suites, relative to CartPole-v1."""
