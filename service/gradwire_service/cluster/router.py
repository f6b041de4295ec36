"""Which of Ray's two ways of choosing a replica a call gets."""

import random
import sys

from ray.serve.experimental.consistent_hash_router import ConsistentHashRouter
from ray.serve.request_router import PendingRequest, RequestRouter, RunningReplica


class Router(ConsistentHashRouter):
    """By session where there is one. Ray's own would place other calls with no regard to load."""

    # The hash router's own loop goes on routing a call whose caller has left, ahead of live ones.
    _fulfill_pending_requests = RequestRouter._fulfill_pending_requests

    @property
    def max_num_routing_tasks(self) -> int:
        """A task for each waiting call, of which max_queued_requests bounds the number.

        A task stays with its call until a replica has room. With Ray's two tasks for each
        replica, a few calls that wait for one full replica would hold up all the others.
        """
        return sys.maxsize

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
