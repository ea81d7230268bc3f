from flowtap.client.osc import contract

SHORT = "id name src_port_id dst_port_id flow action direction status"
LONG = (
    f"{SHORT} status_detail admin_state_up exclude replies order delivery vlan_id "
    "failure_mode snaplen max_kbps provider owner project_id tags"
)


def test_released_columns_keep_their_positions():
    assert " ".join(contract._TABLE.headings(long=False)).startswith(SHORT)
    assert " ".join(contract._TABLE.headings(long=True)).startswith(LONG)
