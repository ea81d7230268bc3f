"""The plugin's options in tempest.conf."""

from oslo_config import cfg

AVAILABLE = cfg.BoolOpt(
    "flowtap", default=True, help="Whether Neutron is expected to run FlowTap."
)

GROUP = cfg.OptGroup("flowtap", title="FlowTap's tests")

OPTIONS: list[cfg.Opt] = [
    cfg.BoolOpt(
        "policy_service",
        default=True,
        help="Whether 'ftc serve' runs, so that stored policies make contracts.",
    ),
    cfg.StrOpt(
        "monitor_role",
        default="flowtap_monitor",
        help="The role of a monitor's daemon, which must exist in Keystone. If "
        "empty, the tests that need it are skipped.",
    ),
    cfg.StrOpt(
        "guest_driver",
        default="nova",
        choices=[
            ("nova", "Servers, reached by SSH at floating IPs."),
            ("command", "Whatever the guest_*_command options make."),
        ],
        help="How the traffic scenario gets its guests.",
    ),
    cfg.ListOpt(
        "guest_locations",
        default=[],
        help="Where guests are put, in turn: availability zones for the nova "
        "driver, and values of {location} for the command driver. With two or more, "
        "a source and its destination are in different ones.",
    ),
    cfg.StrOpt(
        "image_ref",
        help="For the nova driver: the id of an image with Python 3.8 or later and "
        "sudo without a password, which rules out CirrOS. Without one, the scenario "
        "is skipped.",
    ),
    cfg.StrOpt(
        "flavor_ref",
        help="The id of a flavor for that image. Defaults to [compute] flavor_ref.",
    ),
    cfg.StrOpt(
        "image_ssh_user",
        help="That image's user. Defaults to [validation] image_ssh_user.",
    ),
    cfg.StrOpt(
        "guest_create_command",
        help="For the command driver: makes the guest {name} on the port {port_id} "
        "at {location}, and returns when the guest has the port's address.",
    ),
    cfg.StrOpt(
        "guest_exec_command",
        help="Runs the words that are appended to it in the guest {name}, as root, "
        "and passes on their output and exit status.",
    ),
    cfg.StrOpt(
        "guest_delete_command", help="Removes the guest {name}, and leaves its port."
    ),
]
