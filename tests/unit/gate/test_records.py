"""What the gate writes of its alerts."""

from flowtap.monitor.gate.judge import Alert
from flowtap.monitor.gate.records import Alerts


def test_alerts_are_bounded_counted_and_have_the_standard_community_id():
    alerts = Alerts()
    flow = {"src_ip": "128.232.110.120", "src_port": 34855, "protocol": "tcp"}
    for number in range(1000):
        what = {"rule": "request", "severity": "high", "verdict": "blocked"}
        alert = Alert(
            ts=0, port_id="p", detail=str(number), dst_ip="66.35.250.204", dst_port=80,
            **flow, **what,
        )  # fmt: skip
        alerts.add(7, "p", alert)
    records = alerts.take()
    assert (len(records), sum(record["count"] for record in records)) == (101, 1000)
    assert records[0]["community_id"] == "1:LQU9qZlK+B5F3KDmev6m5PMibrg="
