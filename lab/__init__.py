"""Real control planes on loopback, with stand-ins for Cluster API, for tests and the demo.

The lab is synchronous and runs the product as a subprocess. Start from `lab.scene.Scene`.
"""
