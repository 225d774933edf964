"""The master: who computes which shard, jobs, storage and the gRPC services."""
