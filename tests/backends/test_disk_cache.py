"""The folder of compiled kernels stays within its limit, and is seldom listed."""

from gradwire_service.backends import cache


def test_a_full_folder_is_not_listed_for_each_new_kernel(monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "MOST_DISK_BYTES", 256 * 100)
    monkeypatch.setattr(cache, "_LEAST_FILE_BYTES", 100)
    trims, trim = [], cache._trim
    monkeypatch.setattr(cache, "_trim", lambda *given: trims.append(trim(*given)))
    for k in range(300):
        cache.cached(tmp_path, str(k), lambda: b"code")
    assert len(trims) == 60
    assert 250 < len(list(tmp_path.iterdir())) <= 256
