"""Painting photos in the style of one picture."""
