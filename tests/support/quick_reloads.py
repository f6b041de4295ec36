"""`gradwire serve`, which reloads its ops after a fifth of a second of stillness."""

import sys

from gradwire_service import server
from gradwire_service.runtime.own_ops import reloading

if __name__ == "__main__":
    reloading.STILL_SECONDS, reloading.POLL_SECONDS = 0.2, 0.02
    sys.exit(server.main(sys.argv[1:]))
