"""The fault drill: disturb a tiny run at seeded moments, and check that it recovers."""
