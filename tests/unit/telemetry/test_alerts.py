"""Each alert fires on the series that it is for, and none on a healthy system's."""

import json

from tests.support.monitoring import ALERTS, FILES, promtool

FLAT, RISING, ZERO = "1+0x60", "0+60x60", "0+0x60"
LIMITER, FILTER = "tonnage_rate_limiter_wait_seconds_bucket", "tonnage_filter_duration_seconds_bucket"


def queue(name, parent="", model="H100", **cards):
    labels = f'{{queue="{name}",parent="{parent}",model="{model}"}}'
    amounts = {"guarantee": 0, "use": 0, "borrowed": 0, "waiting": 0} | cards
    return {f"tonnage_queue_{field}_cards{labels}": f"{amount}+0x60" for field, amount in amounts.items()}


HEALTHY = {
    'tonnage_queue_problems{queue="lender"}': ZERO,
    **queue("lender", guarantee=8, use=2),
    **queue("borrower", guarantee=2, use=8, borrowed=6, waiting=4),
    # It is below its guarantee, but only its own child has borrowed that model.
    **queue("parent", model="L4", guarantee=4, use=3, waiting=2),
    **queue("child", "parent", "L4", guarantee=1, use=3, borrowed=2, waiting=2),
    "tonnage_ledger_writer": FLAT,
    'tonnage_ledger_writer{instance="standby"}': ZERO,
    'up{job="tonnage-admission",instance="a"}': FLAT,
    'up{job="tonnage-admission",instance="b"}': ZERO,
    'up{job="tonnage-view",instance="a"}': FLAT,
    'up{job="tonnage-view",instance="b"}': ZERO,
    'tonnage_usage_age_seconds{instance="a"}': "20+0x60",
    # This replica cannot see what the other stores.
    'tonnage_usage_age_seconds{instance="b"}': RISING,
    "tonnage_ledger_takeovers_total": FLAT,
    "tonnage_ledger_drift": ZERO,
    "tonnage_limits_exceeded": ZERO,
    "tonnage_claims_unsettled": ZERO,
    "tonnage_claims_withheld": ZERO,
    "tonnage_cards_failed": ZERO,
    "tonnage_pods_affected": ZERO,
    "tonnage_replica_lag_seconds": FLAT,
    "tonnage_nodes_stuck": ZERO,
    "tonnage_namespace_oldest_wait_seconds": RISING,
    'tonnage_bind_duration_seconds_count{outcome="bound"}': RISING,
    'tonnage_bind_duration_seconds_count{outcome="failed"}': "0+1x60",
    FILTER + '{le="0.01"}': RISING,
    FILTER + '{le="5"}': RISING,
    FILTER + '{le="+Inf"}': RISING,
    LIMITER + '{priority="urgent",le="0.01"}': RISING,
    LIMITER + '{priority="urgent",le="5"}': RISING,
    LIMITER + '{priority="urgent",le="+Inf"}': RISING,
    'tonnage_topology_passes_total{outcome="ok"}': "0+1x60",
    'tonnage_topology_passes_total{outcome="failed"}': "0+1x60",
}
FAULTS = {
    "TonnageNoWriter": {"tonnage_ledger_writer": ZERO},
    "TonnageNoScheduler": {"tonnage_replica_lag_seconds": "1 stale"},
    "TonnageServiceDown": {'up{job="tonnage-admission",instance="a"}': ZERO},
    "TonnageViewDown": {'up{job="tonnage-view",instance="a"}': ZERO},
    "TonnageUsageNotRecorded": {'tonnage_usage_age_seconds{instance="a"}': RISING},
    "TonnageWriterFlapping": {"tonnage_ledger_takeovers_total": "0+1x60"},
    "TonnageLedgerDrift": {"tonnage_ledger_drift": FLAT},
    "TonnageLimitExceeded": {"tonnage_limits_exceeded": FLAT},
    "TonnageClaimsUnsettled": {"tonnage_claims_unsettled": FLAT},
    "TonnageClaimsWithheld": {"tonnage_claims_withheld": FLAT},
    "TonnageCardsFailed": {"tonnage_cards_failed": FLAT},
    "TonnagePodsOnFailedCards": {"tonnage_pods_affected": FLAT},
    "TonnageReplicaLagging": {"tonnage_replica_lag_seconds": RISING},
    "TonnageNodesStuck": {"tonnage_nodes_stuck": FLAT},
    "TonnagePodsWaitingLong": {"tonnage_namespace_oldest_wait_seconds": "21600+60x60"},
    "TonnageQueueNotReady": {'tonnage_queue_problems{queue="lender"}': FLAT},
    "TonnageQueueBelowGuarantee": queue("lender", guarantee=8, use=2, waiting=1),
    "TonnageBindsFailing": {'tonnage_bind_duration_seconds_count{outcome="failed"}': RISING},
    "TonnageFilterSlow": {FILTER + '{le="0.01"}': ZERO},
    "TonnageRateLimited": {LIMITER + '{priority="urgent",le="0.01"}': ZERO},
    "TonnageTopologyFailing": {'tonnage_topology_passes_total{outcome="ok"}': ZERO},
}


def case(changes, firing):
    expected = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in firing]
    check = {
        "expr": 'group by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "45m",
        "exp_samples": expected,
    }
    series = [{"series": name, "values": values} for name, values in (HEALTHY | changes).items()]
    return {"interval": "1m", "input_series": series, "promql_expr_test": [check]}


def test_each_fault_raises_its_own_alert_and_no_other(tmp_path):
    cases = [case({}, []), *(case(FAULTS[name], [name]) for name in ALERTS)]
    (file := tmp_path / "cases.json").write_text(
        json.dumps({"rule_files": [str(FILES / "alerts.yaml")], "tests": cases})
    )

    result = promtool("test", "rules", file)

    assert result.returncode == 0, result.stdout + result.stderr


def test_each_alert_has_an_entry_in_the_manual():
    text = (FILES.parents[2] / "docs/tasks/troubleshoot.md").read_text()

    assert [name for name in ALERTS if f"\n### {name}\n" not in text] == []
