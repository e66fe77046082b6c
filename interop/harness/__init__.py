"""Runs a broker and real RocketMQ clients for the scenarios.

Read `driver` (what a scenario can ask of a client) and `broker` (what it can do to the server)
first. `clients` lists the clients and `build` compiles their drivers. `lite_pull`, `lookup`, `pop`,
`transactions`, `dead_letters` and `findings` each serve one feature. `cluster`, `machines` and
`pulse` are for failovers.
"""
