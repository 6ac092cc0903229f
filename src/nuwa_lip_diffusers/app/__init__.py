"""The browser page: `server` starts it, `page` lays it out, `visit` holds a visitor's photos, `models` fills them."""
