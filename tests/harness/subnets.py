"""A network for ports that send nothing."""


def plain_network(api, undo):
    network = api.create_network()
    undo.callback(api.delete_network, network)
    api.create_subnet(
        network_id=network.id, cidr="10.7.0.0/24", ip_version=4, is_dhcp_enabled=False
    )
    return network
