"""The code that runs inside a rank, which is one process of the job under test.

Start at `main`, or at `external_rank` for a rank that the user's own command starts. `drivers` run what the factory
returned, `recording` writes down what the job does, and `injection` changes the conditions that it runs under. `job`
and `script` hold classes of the public API.
"""
