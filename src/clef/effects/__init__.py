"""What giving a condition does, as distinct from what seeing it given foretells.

A structural nested mean model, solved in closed form. docs/method.md explains it.
"""
