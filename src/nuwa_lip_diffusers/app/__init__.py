"""The browser page.

The server holds all of a tab's work, and the scripts in `static/` only show it and send `commands`. A `session` is a
`history` of `steps`, each a picture with its marks. The `worker` runs the models: for `runs` of Fill and for
`selecting`. `routes` is the HTTP interface, behind a `guard`, and `server` starts it all.
"""
