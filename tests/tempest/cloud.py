"""Describe a lab to Tempest, and see what it holds."""

import configparser

_COLLECTIONS = (
    *("flowtaps", "flowtap-monitors", "flowtap-policies", "flowtap-alerts"),
    *("networks", "ports", "routers"),
)


def _neutron(lab, collection):
    answer = lab.connect().network.get(f"/{collection}", raise_exc=True).json()
    return answer[collection.replace("-", "_")]


def write_config(lab, path):
    login = lab.shell().environment()
    extensions = sorted(each["alias"] for each in _neutron(lab, "extensions"))
    absent = ("cinder", "glance", "horizon", "nova", "swift")
    config = configparser.ConfigParser(interpolation=None)
    config.read_dict(
        {
            "DEFAULT": {"log_dir": path.parent, "log_file": "tempest.log"},
            "oslo_concurrency": {"lock_path": path.parent / "locks"},
            "auth": {
                "admin_username": login["OS_USERNAME"],
                "admin_password": login["OS_PASSWORD"],
                "admin_project_name": login["OS_PROJECT_NAME"],
                "admin_domain_name": "Default",
            },
            "identity": {
                "uri_v3": login["OS_AUTH_URL"],
                "region": login["OS_REGION_NAME"],
            },
            "service_available": {"neutron": True, **dict.fromkeys(absent, False)},
            "service-clients": {"http_timeout": 180},
            "network": {"build_timeout": 180},
            "network-feature-enabled": {"api_extensions": ",".join(extensions)},
            "neutron_plugin_options": {
                "provider_vlans": "physnet1",
                # Past the range from which the lab allocates.
                "provider_net_base_segm_id": 1000,
            },
            "flowtap": {
                "guest_driver": "command",
                "guest_locations": ",".join(map(str, lab.options.numbers)),
                "guest_create_command": (
                    "flowtap-lab vm create {name} --port {port_id} --node {location}"
                ),
                "guest_exec_command": "flowtap-lab vm exec {name} --",
                "guest_delete_command": "flowtap-lab vm delete {name}",
            },
        }
    )
    with path.open("w") as file:
        config.write(file)


def contents(lab):
    """A line for each thing that a test could leave behind."""
    found = {f"VM {vm.name}" for vm in lab.vms()}
    for collection in _COLLECTIONS:
        if "plugin" in lab.options.without and collection.startswith("flowtap"):
            continue
        if collection == "routers" and not lab.options.routed:
            continue
        found |= {
            f"{collection} {each['id']} {each.get('name', '')}"
            for each in _neutron(lab, collection)
        }
    return found
