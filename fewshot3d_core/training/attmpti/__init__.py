"""Training tasks and the evaluation protocol of attMPTI."""
