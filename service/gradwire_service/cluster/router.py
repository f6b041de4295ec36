"""Which of Ray's two ways of choosing a replica a call gets."""

import random
import sys
from collections import OrderedDict
from typing import Any

from ray.serve.experimental.consistent_hash_router import ConsistentHashRouter
from ray.serve.request_router import PendingRequest, ReplicaID, RequestRouter, RunningReplica

_MOST_SESSIONS = 100_000


class Router(ConsistentHashRouter):
    """By session where there is one. Ray's own would place other calls with no regard to load."""

    # The hash router's own loop goes on routing a call whose caller has left, ahead of live ones.
    _fulfill_pending_requests = RequestRouter._fulfill_pending_requests

    def initialize_state(self, **options: Any) -> None:
        super().initialize_state(**options)
        # By each session's hash, since a session may be any length. The least recent comes first.
        self._homes = OrderedDict[int, ReplicaID]()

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
        if not ranks or pending_request is None:
            return ranks
        if session := pending_request.metadata.session_id:
            return [[self._home(hash(session), ranks[0][0])]]
        # Ray takes the shortest queue in a rank, and the first of equals.
        return [random.sample(candidate_replicas, min(2, len(candidate_replicas)))]

    def _home(self, session: int, by_hash: RunningReplica) -> RunningReplica:
        """A session stays with its replica while that lives, though others join the hash ring."""
        home = self._replicas.get(self._homes.pop(session, by_hash.replica_id), by_hash)
        self._homes[session] = home.replica_id
        if len(self._homes) > _MOST_SESSIONS:
            self._homes.popitem(last=False)
        return home
