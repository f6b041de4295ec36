"""What the routes share for the life of the process."""

from ..buffers import BufferPool
from ..compiler.cache import CACHE, MOST_BYTES, Cache
from ..runtime import devices, own_ops
from ..runtime.engine import Engine
from ..runtime.scheduling.admission import Admission
from ..runtime.store.tensors import Store
from ..settings import Settings
from .access.keys import ApiKeys
from .health import Health
from .telemetry.metrics import Metrics

_REPEATS_BYTES = 4 << 20


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.health = health = Health(settings)
        self.api_keys = keys = ApiKeys(settings)
        self.buffers = BufferPool(settings.memory_budget_bytes)
        CACHE.reset(min(MOST_BYTES, settings.memory_budget_bytes // 16))
        self.programs = Cache(CACHE.most_bytes // 2)  # that callers have stored
        self.repeats = Cache(_REPEATS_BYTES)  # of small calls, for v1/repeats.py
        backend = devices.open_backend(settings, self.buffers)
        own_ops.load(settings.op_sources, backend)
        self.engine = Engine(backend, settings.queue_seconds, settings.run_seconds)
        self.admission = admission = Admission(
            settings.memory_budget_bytes,
            backend.memory_limit,
            settings.max_queue,
            settings.queue_seconds,
            self.buffers,
        )
        self.store = store = Store(admission, settings.tensor_idle_seconds)
        # The CPU takes calls while it compiles, but a GPU must first pass its check.
        if backend.on_host:
            health.takes_calls.set()
        self.metrics = Metrics(
            {
                "calls_in_flight": ("Requests being served.", lambda: health.in_flight),
                "queue_length": ("Calls waiting for memory or a turn.", lambda: admission.queued),
                "memory_budget_bytes": ("The host's budget.", lambda: admission.host),
                "memory_reserved_bytes": ("Host memory in use.", lambda: admission.used.host),
                "memory_idle_bytes": ("Buffers kept for reuse.", self.buffers.idle_bytes),
                "plan_cache_bytes": ("Memory that kept plans take.", lambda: CACHE.size_bytes),
                "kept_tensors": ("Tensors that callers keep.", lambda: len(store)),
                "kept_bytes": ("Memory that they take.", lambda: store.size_bytes),
                "device_budget_bytes": ("The GPU's budget.", lambda: admission.device),
                "device_reserved_bytes": ("GPU memory in use.", lambda: admission.used.device),
                "keys_file_stale": ("1 while the keys file has a fault.", lambda: bool(keys.fault)),
            }
        )
