"""The master's decisions: which worker computes which shards. It sees no tensor, clock, thread or disk.

Each public method of `Scheduler` is an event, which takes the time and returns effects, or a query,
which returns a copy. Nothing else reaches its state, and it calls nothing back. The tables
in `state` list the states of a job and of an assignment, and what moves them.

A job advances in rounds, and a round ends when every shard has an answer. Three rules make the result
independent of who answered, and when:

- A worker has one task at a time, and only an answer with that task's ticket is read.
- An answer counts only if the round that it was asked for is still open.
- Answers are added in the fixed tree of `croupier.step.tree`, where a second copy changes nothing.

So any shard may be given out again at any moment, and recovery, rebalancing and outrunning a
straggler are all the same act.

An audited round stays open after its last answer, while other workers repeat its tasks. Their answers
are compared by checksum, and never added.
"""
