"""The event that follows a scheduled run."""

import signal

from rig import QUICK, daily_from_now, outcome, submit, validate

from commands import wait_for


def test_a_scheduled_run_is_set_against_its_history(service, broker, subscribe):
    broker.start()
    listener, mqtt = subscribe(), {"host": "127.0.0.1", "port": broker.port}
    # At this size calls are the whole cost and split-k makes 15, so it is far slower with any BLAS.
    plain = QUICK | {"problem": {"m": 8, "n": 8, "k": 8, "dtype": "fp32"}, "vary": {"data": ["normal"]}}
    service.start(mqtt=mqtt, experiments={"nightly": plain})
    outcome(submit("nightly"))
    slower = plain | {"vary": {"data": ["normal"], "kernel": ["split-k"]}}
    service.configure(mqtt=mqtt, experiments={"nightly": slower}, schedules=daily_from_now("nightly"))
    service.process.send_signal(signal.SIGHUP)
    (event,) = wait_for(lambda: [x for x in listener.on("/events") if x["event"] == "history"])
    validate(event, "event")
    (series,) = event["series"]
    assert [x["run_id"] for x in (*series["runs"], *series["steps"])] == [event["run_id"]] * 2
    assert ("kernel", "kernel") in [(x["kind"], x["name"]) for x in series["steps"][0]["changes"]]
    assert event["text"].startswith("nightly, 2 finished runs: the latest change")
