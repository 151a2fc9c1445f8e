"""Holds anescope's answers against real hardware."""
