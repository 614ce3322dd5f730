"""`bayes`: a Poisson multi-Bernoulli filter on the raw readings, and a beam search over paths."""
