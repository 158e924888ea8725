"""Meta-Det3D (Yuan et al. 2022) and its VoteNet baselines."""
