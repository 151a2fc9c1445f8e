"""Why a model is slow: breakdown, interruptions and baselines."""
