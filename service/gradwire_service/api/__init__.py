"""HTTP, and nothing else. routes.py lists every route, and app.py serves them."""
