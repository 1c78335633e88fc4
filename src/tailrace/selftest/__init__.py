"""`tailrace selftest`: what the project cannot try on AWS, tried in the user's own account."""
