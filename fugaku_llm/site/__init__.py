"""A config at a site: what it will cost there, and whether the site is ready for it."""
