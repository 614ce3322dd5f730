"""The mathematics that planners of several families share."""
