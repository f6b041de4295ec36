"""How kernels give a sweep any strided window: in place if it can be, else through a tile."""

from .compiler import Table, call, subroutine
from .lowering import WIDTH
from .native import View, Window

# The most vectors times steps in a window. Its tiles and passes stay in the first level of cache.
CAPACITY = 32
IN_PLACE_CAPACITY = 4 * CAPACITY  # for a short formula, where there is no tile
WIDEST = 64  # bytes in an element
TILE = CAPACITY * WIDTH * WIDEST
AHEAD = 3072  # bytes to prefetch along a contiguous run
NOWHERE = View(0, 0, 0, 0, 0)


def rows_at_a_time(stride: int, most: int) -> int:
    """How many rows a vector of neighbouring lines should cross before the next vector's turn.

    Many distant rows would evict each other from the cache, and be too many to prefetch.
    """
    return min(max(4096 // (abs(stride) or 1), 4), most)


@subroutine
def moved(view: View, vectors: int, steps: int) -> View:
    address = view.address + vectors * view.vector + steps * view.step
    return View(address, view.lane, view.vector, view.step, view.ahead)


@subroutine
def _backwards(view: View, steps: int) -> View:
    return View(moved(view, 0, steps - 1).address, view.lane, view.vector, -view.step, view.ahead)


@subroutine
def _move(mover: int, window: Window, view: View, tile: View) -> None:
    if view.step < 0:
        view, tile = _backwards(view, window.steps), _backwards(tile, window.steps)
    steps = window.steps if view.step else 1  # one of each repeated element is enough
    call(mover, Window(window.vectors, steps, window.lanes), (view, tile))


@subroutine
def staged(ports: Table, array: int, window: Window, view: View, tiles: int) -> View:
    """Where a sweep finds the window of the array that has this number in `ports` and `tiles`."""
    size = ports[array, 0]
    if view.lane == size and window.lanes == WIDTH:
        return view
    step = WIDTH * size
    return View(tiles + array * TILE, size, window.steps * step, step if view.step else 0, 0)


@subroutine
def read(ports: Table, array: int, window: Window, view: View, tiles: int) -> View:
    """As `staged`, with the elements there."""
    tile = staged(ports, array, window, view, tiles)
    if tile.address != view.address:
        _move(ports[array, 1], window, view, tile)
    return tile


@subroutine
def write(ports: Table, array: int, window: Window, view: View, tile: View) -> None:
    """Put a sweep's results in their place, from where `staged` had them go."""
    if tile.address != view.address:
        _move(ports[array, 2], window, view, tile)
