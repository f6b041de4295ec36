"""Which proxy, if any, the environment names for a URL.

httpx can read these variables itself, but it fails on an IPv6 range in NO_PROXY, and does not say
whether a URL goes through a proxy. A URL that does not can have the faster direct transport.
"""

from ipaddress import ip_address, ip_network
from urllib.request import getproxies, proxy_bypass

import httpx

_LOOPBACK = "127.0.0.1", "::1", "localhost"


def _excludes(entry: str, url: httpx.URL) -> bool:
    """The forms of a NO_PROXY entry that urllib leaves out: *, a URL, and a range of addresses."""
    if entry in ("*", f"{url.scheme}://{url.host}", f"{url.scheme}://{url.netloc.decode()}"):
        return True
    try:
        return ip_address(url.host) in ip_network(entry.strip("[]"), strict=False)
    except ValueError:  # one of the two is a name
        return False


def proxy_for(url: httpx.URL) -> str | None:
    if url.host in _LOOPBACK:
        return None
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(url.netloc.decode()):
        return None
    if any(_excludes(entry.strip(), url) for entry in proxies.get("no", "").split(",")):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
