"""Telling people: of failures, through Apprise, and that a worker is alive, by a heartbeat.

The engine puts a row in the outbox in the same commit as what it tells of. A worker's courier gathers those rows into
each target's digest, and starts a sender, which is a process of its own and records how it went.
"""
