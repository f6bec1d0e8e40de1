"""`shoal topics apply` and `shoal topics check`."""

from collections.abc import Iterable

import click

from shoal.cli.logs import configure_logs
from shoal.cli.options import KAFKA_FLAGS, add_settings_options
from shoal.errors import ShoalError
from shoal.kafka.admin import Admin
from shoal.kafka.admin_plan import Finding, TopicPlan
from shoal.settings.load import Settings
from shoal.text import escape_control_characters

partitions_option = click.option(
    "--partitions",
    type=click.IntRange(1, 100_000),
    metavar="N",
    help="Create the input topic with N partitions, if it is missing.",
)


@click.group()
def command() -> None:
    """Create or verify Shoal's topics, as topics.yaml describes them."""


@command.command("apply")
@partitions_option
@click.option("--alter", is_flag=True, help="Also correct the settings of topics that exist.")
@add_settings_options(*KAFKA_FLAGS)
def apply_topics(settings: Settings, partitions: int | None, alter: bool) -> None:
    """Create the topics that are missing."""
    configure_logs(settings)
    admin = Admin(settings)
    if partitions and admin.create_input_topic(partitions):
        click.echo(f"created topic {settings.input}")
    plans = admin.plan_topics()
    for change in admin.apply_plans(plans, alter):
        click.echo(change)
    _verify_topics(admin, plans)


@command.command("check")
@add_settings_options(*KAFKA_FLAGS)
def check_topics(settings: Settings) -> None:
    """Verify the topics, changing nothing. Exits 1 if one is missing or misconfigured."""
    configure_logs(settings)
    admin = Admin(settings)
    _verify_topics(admin, admin.plan_topics())


def report_findings(findings: Iterable[Finding]) -> None:
    """Print each finding, and raise if any is fatal."""
    fatal_count = 0
    for finding in findings:
        label = (
            click.style("problem", "red") if finding.is_fatal else click.style("warning", "yellow")
        )
        click.echo(f"{label}: {escape_control_characters(finding.message)}")
        fatal_count += finding.is_fatal
    if fatal_count:
        raise ShoalError(f"found {fatal_count} problem{'s' * (fatal_count > 1)}, listed above")


def _verify_topics(admin: Admin, plans: list[TopicPlan]) -> None:
    missing = [
        Finding(f"there is no topic {plan.topic}; run `shoal topics apply`")
        for plan in plans
        if not admin.describe_topic(plan.topic)
    ]
    report_findings([*missing, *admin.audit_topics(plans)])
    click.echo(f"the {len(plans)} topics of {admin.settings.name} are ready")
