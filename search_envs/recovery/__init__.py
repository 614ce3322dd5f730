"""The ActiveSearch environments: recover a sparse map from noisy readings of regions.

`settings`, `state`, `step`, `observations` and `task` have the same roles as in the other
families. `regions` numbers the actions, `view` computes the learning observation, `timeline`
simulates turns and messages, and `estimate` maintains the common estimate with `gibbs`.
"""
