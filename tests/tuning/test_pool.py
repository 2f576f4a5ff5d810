import pytest

import lissom
from lissom.tuning.session import TuningSession
from support.pools import KEY, Cluster
from support.tuning import assert_dense_is_right, dense_model, normal, query


@pytest.mark.slow
def test_a_device_is_killed_midway_and_its_trials_go_to_the_other(
    path, tmp_path, slow_defaults, monkeypatch
):
    addresses, compare = [], TuningSession.compare
    with Cluster(tmp_path) as cluster:

        def compare_or_die(session, *arguments):
            addresses.append(session.connect().address)
            if addresses[-1] == victim.address and addresses.count(victim.address) == 3:
                victim.kill()
            return compare(session, *arguments)

        victim = cluster.devices[0]
        monkeypatch.setattr(TuningSession, "compare", compare_or_die)
        report = lissom.tune(
            dense_model(),
            path,
            trials=24,
            inputs={"x": normal(64, 96), "skip": normal(64, 80)},
            remote={"pool": cluster.address, "key": KEY},
            threads=1,
            progress=False,
        )
        with cluster.pool() as pool, pool.request(KEY) as session:
            assert session.address == cluster.devices[1].address
    assert addresses.count(victim.address) == 3
    assert "A device was lost" in report.table()
    assert query(path, "SELECT count(DISTINCT trace), sum(status = 'crash') FROM trials") == [
        (24, 0)
    ]
    assert report.speedup > 1
    assert_dense_is_right(lissom.compile(dense_model(), tuning=path))
