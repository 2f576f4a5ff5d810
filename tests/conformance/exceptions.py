"""The node tests that do not pass, by regular expressions for their names."""

REFUSED = {}
"""What the error must say."""

UNMATCHABLE = {}
"""Why the model runs, but gives other values than the test expects."""
