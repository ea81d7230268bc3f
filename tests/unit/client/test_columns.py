from flowtap.client.osc import contract

SHORT = "id name src_port_id dst_port_id flow action direction status"
LONG = (
    f"{SHORT} status_detail admin_state_up exclude replies order delivery vlan_id "
    "failure_mode snaplen max_kbps provider owner project_id tags member_id"
)


def test_columns_keep_the_positions_by_which_scripts_read_them():
    for long, columns in ((False, SHORT), (True, LONG)):
        headings = " ".join(contract._TABLE.headings(long=long))
        assert headings.startswith(f"{columns} monitor_id")
