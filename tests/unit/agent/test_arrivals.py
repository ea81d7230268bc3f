"""Which new ports wait, and until when."""

from flowtap_agent.sync.arrivals import Arrivals


def test_a_port_is_held_until_the_server_answers_and_the_policy_has_judged():
    arrivals = Arrivals()
    arrivals.ask("new", 0, lambda: None)
    assert arrivals.held == {"new"}
    arrivals.answered(arrivals.questions(), ["new"])
    assert arrivals.held == arrivals.waiting == {"new"} and not arrivals.questions()
    arrivals.ask_again(["new", "other"])
    assert list(arrivals.questions()) == ["new"]
    arrivals.answered(arrivals.questions(), [])
    assert not arrivals.held


def test_an_answer_to_an_older_question_releases_nothing():
    arrivals = Arrivals()
    arrivals.ask("new", 0, lambda: None)
    older = arrivals.questions()
    arrivals.ask("new", 0, lambda: None)
    arrivals.answered(older, [])
    assert arrivals.held == {"new"}


def test_a_project_announced_during_a_call_stays_guarded():
    arrivals = Arrivals(["gone"])

    def ask():
        arrivals.announce(["late"])
        return ["old"]

    arrivals.renew_guarded(ask)
    assert arrivals.guarded == {"old", "late"}
