"""Which of Ray's two ways of choosing a replica a call gets."""

import random

from ray.serve.experimental.consistent_hash_router import ConsistentHashRouter
from ray.serve.request_router import PendingRequest, RunningReplica


class Router(ConsistentHashRouter):
    """By session where there is one. Ray's own would place other calls with no regard to load."""

    async def choose_replicas(
        self,
        candidate_replicas: list[RunningReplica],
        pending_request: PendingRequest | None = None,
    ) -> list[list[RunningReplica]]:
        ranks = await super().choose_replicas(candidate_replicas, pending_request)
        if not ranks or pending_request is None or pending_request.metadata.session_id:
            return ranks
        # Ray takes the shortest queue in a rank, and the first of equals.
        return [random.sample(candidate_replicas, min(2, len(candidate_replicas)))]
