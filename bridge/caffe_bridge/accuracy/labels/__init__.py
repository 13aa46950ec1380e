"""The right answers, in the forms that people keep them in."""
