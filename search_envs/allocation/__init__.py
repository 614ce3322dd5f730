"""SearchAllocation-v0: one controller assigns vehicles to cells, round by round.

The task is from Bertuccelli and How, "Bayesian Forecasting in Multi-vehicle Search Operations".
"""
