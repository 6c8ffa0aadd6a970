"""The allocator, which fits a provider request into a model's context window.

A request passes through five stages. `allocator.py`, the public interface, calls the first, and
`pipeline.py` calls the others in this order:

1. Parse: `body.py` copies the request as plain JSON, and one module under `formats/` converts
   it to the messages and parts of `request.py`.
2. Group: `groups.py` finds the messages that must be retained or dropped together.
3. Count: `counting.py` assigns a token count to each message and part.
4. Evict: `eviction.py` decides what to remove, and records that in `edits.py`.
5. Write: `writer.py` applies the edits and returns a new body.
"""
