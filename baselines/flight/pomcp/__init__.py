"""`pomcp`: Monte Carlo tree search in worlds sampled from the posterior."""
