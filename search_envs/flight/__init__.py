"""The envs in which UAVs fly from cell to cell. The other flying families extend these tasks."""
