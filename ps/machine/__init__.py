"""The master's decisions, with no gRPC, clock, thread or disk in them.

Events and the time go into a `Coordinator`, and effects come out. A job advances in rounds: one to
initialise, one for each step and one for each evaluation. A round ends when every shard has an
answer. Three rules make the result independent of who answered, and when:

- A worker has one task at a time, and only an answer with that task's ticket is read.
- An answer counts only if the round that it was asked for is still open.
- Answers are added in the fixed tree of `croupier.step.tree`, where a second copy changes nothing.

So any shard may be given out again at any moment, and recovery, rebalancing and outrunning a
straggler are all the same act.
"""
