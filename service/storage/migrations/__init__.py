"""The tables. `versions/` makes them, step by step.

names           a name's last version number, never used twice, and its `keep_versions`
versions        each version's reply, and the brief of it that lists show
contents        each version's parameters, and the first piece of its statistics
content_pieces  the other pieces, for the versions from `since` up to but not including `until`
version_layers  the layers of groups that each version of a grouped model has
layer_pages     those layers
retired_layers  those that no version has any more, kept briefly for requests that read them
aliases         the version that each alias of a name means
receipts        the reply to each Idempotency-Key
jobs            background fits, with their bodies in job_pieces
"""

REVISION, REVISION_TABLE = "3", "fitline_version"
