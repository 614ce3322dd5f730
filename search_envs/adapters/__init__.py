"""The Gymnasium, PettingZoo and SB3 faces of a task. They hold no rules of the world."""
