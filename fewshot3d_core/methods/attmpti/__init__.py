"""attMPTI (Zhao, Chua and Lee 2021) and its baselines."""
