"""Why a model is wrong: check, blame, compare and fix."""
