"""The envs in which UAVs with altitudes, a battery and a base search a landscape."""
