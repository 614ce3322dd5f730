"""A batch of grid worlds with moving targets and Beta beliefs, and the pieces of its step.

`state.World` holds the arrays, `rules.Rules` lists the phases of a step, and `pieces` has the
standard function for each phase. A *piece* is an `@inlined` function: only compiled code calls it.
"""
