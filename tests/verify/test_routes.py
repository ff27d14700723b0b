"""Whether a remedy is right: what each term of a loss trains, and which update consumes it."""

import pytest

from tests.shells import added_lines

ADVERSARIES = """
painter = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3))
paint = torch.optim.SGD(painter.parameters(), lr=0.1)
"""


def test_an_adversarial_term_is_not_detached_because_another_term_still_trains(check):
    cell = """
    for _ in range(3):
        fake = painter(torch.randn(5, 3))
        for _ in range(2):
            paint.zero_grad()
            (-model(fake).mean() + (painter(x) - x).abs().mean()).backward()
            paint.step()
    """
    report = check(ADVERSARIES, cell)
    assert report.repair.remedies == ("recompute",)
    assert not any("detach" in edit.after for other in report.repair.alternatives for edit in other.edits)
    assert any("a term of that loss stops training" in line for line in report.advice)


def test_a_recomputed_slice_never_holds_another_update(check):
    cell = """
    for _ in range(2):
        for _ in range(2):
            fake = painter(x)
            opt.zero_grad(); model(fake.detach()).mean().backward(); opt.step()
        for _ in range(2):
            paint.zero_grad()
            (-model(fake).mean()).backward()
            paint.step()
    """
    repair = check(ADVERSARIES, cell).repair
    assert repair.verified
    assert (repair.edits[0].after.count("painter(x)"), repair.edits[0].after.count(".step()")) == (2, 2)


def test_a_step_is_not_moved_past_a_loss_that_is_not_its_own(check):
    cell = """
    for _ in range(3):
        score = model(painter(x))
        opt.zero_grad()
        score.mean().backward(retain_graph=True)
        opt.step()
        paint.zero_grad()
        (-score).mean().backward()
        paint.step()
    """
    after = check(ADVERSARIES, cell).repair.edits[0].after
    assert after.index("opt.step()") < after.index("(-score).mean().backward()")


def test_a_target_that_two_losses_share_is_cut_where_it_is_made(check):
    setup = "other = nn.Linear(3, 1)\nsecond = torch.optim.SGD(other.parameters(), lr=0.1)"
    cell = """
    target = painter(x).sum(1, keepdim=True)
    opt.zero_grad(); (model(x) - target).square().mean().backward(); opt.step()
    second.zero_grad(); (other(x) - target).square().mean().backward(); second.step()
    """
    assert added_lines(check(ADVERSARIES, setup, cell).repair) == [
        "target = painter(x).sum(1, keepdim=True).detach()"
    ]


def test_a_derivative_that_only_weighs_a_term_is_retained_and_one_that_is_a_term_gets_a_graph(check):
    start = "fit = model(x).square().mean()\n(g,) = torch.autograd.grad(fit, model[0].weight)\n"
    end = ".backward()\nopt.step(); opt.zero_grad()"
    assert "retain_graph" in added_lines(check(f"{start}(fit / g.norm()){end}").repair)[0]
    assert "create_graph" in added_lines(check(f"{start}(fit + g.norm()){end}").repair)[0]


def test_the_report_lists_each_terms_parameters_and_update(check):
    cell = """
    fit = model(x).square().mean()
    look = painter(x).abs().mean()
    (fit + 0.1 * look).backward()
    opt.step()
    """
    routes = {route.term: route for route in check(ADVERSARIES, cell).routes}
    assert routes["fit"].parameters == ("model[0]", "model[2]")
    assert [place.text for place in routes["fit"].updated_at] == ["opt.step()"]
    assert (routes["look"].parameters, routes["look"].updated_at) == (("painter[0]", "painter[2]"), ())


@pytest.mark.parametrize(("second_pass", "is_detached"), [("value.backward()", True), ("pass", False)])
def test_a_weight_may_be_cut_if_another_pass_of_the_update_trains_what_is_behind_it(
    check, second_pass, is_detached
):
    setup = "critic = nn.Linear(3, 1)\nopt.add_param_group({'params': critic.parameters()})"
    cell = f"""
    for _ in range(3):
        advantage = 1 - critic(x).tanh()
        for _ in range(3):
            policy = (model(x) * advantage).mean()
            value = (critic(x) - 1).square().mean()
            opt.zero_grad()
            policy.backward()
            {second_pass}
            opt.step()
    """
    repair = check(setup, cell).repair
    assert repair.verified
    assert (repair.remedies == ("detach",)) is is_detached
