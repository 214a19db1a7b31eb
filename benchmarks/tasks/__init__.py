"""One module a task. Each has `ROWS`, which measure, and `TABLES`, which show the records.

A task imports the packages of the `bench` extra only when it measures, so that the runner and
the tests can list every task without them.
"""
