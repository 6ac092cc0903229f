"""The browser page.

`server` starts it, `controls` lays it out and `page` makes it act. A `visit` holds one tab's photos, and `runs` fills
them with the `models`. Image logic belongs in `photos`.
"""
