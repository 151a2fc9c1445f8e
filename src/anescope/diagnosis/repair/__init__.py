"""The search for a repair: mend the constants, rewrite, and only then widen."""
