"""How long the reservations of queues' work last."""

from tests.support.queued_cluster import QueuedCluster


def half_full(*queues, **rules):
    """Two nodes, each with a pod that never ends on half of its cards."""
    cluster = QueuedCluster(4, 4, **rules)
    cluster.queue("service", guarantee=8)
    for name in queues:
        cluster.queue(name)
    pods = cluster.run("service", 4, 2)
    cluster.end(pods[0], pods[-1])
    return cluster


def test_one_queue_s_lapse_leaves_the_reservations_of_other_queues_alone():
    cluster = half_full("a", "b")
    cluster.submit("a", 1, 4)
    cluster.settle(after=30)
    cluster.settle(after=200)
    [later], _ = cluster.submit("b", 1, 4), cluster.submit("a", 1, 3)
    cluster.settle(after=30)
    assert len(cluster.memory.reservations) == 2
    cluster.settle(after=100)
    assert list(cluster.memory.reservations) == [later]


def test_work_that_has_waited_long_keeps_its_first_reservation_longer_up_to_an_hour():
    def lasts(waited, seconds):
        cluster = half_full("a")
        cluster.submit("a", 1, 4)
        cluster.settle(after=waited)
        cluster.settle(after=seconds)
        return bool(cluster.memory.reservations)

    assert (lasts(30, 299), lasts(30, 300)) == (True, False)
    assert (lasts(2000, 999), lasts(2000, 1000)) == (True, False)
    assert (lasts(90_000, 3599), lasts(90_000, 3600)) == (True, False)
