#!/bin/bash
# What FlowTap does in each of DevStack's phases. DevStack sources this file.

# shellcheck source=/dev/null
source "$FLOWTAP_DIR/devstack/lib/flowtap"

case "$1 ${2:-}" in
    "stack pre-install")
        flowtap_check_settings
        ;;
    "stack install")
        # DevStack's "neutron-db-manage upgrade head" comes after this phase. It
        # migrates every installed subproject, and so makes FlowTap's tables.
        echo_summary "Installing FlowTap"
        flowtap_install
        # Keystone is running by the next phase.
        if is_service_enabled keystone && [[ -f $KEYSTONE_CONF ]]; then
            flowtap_send_notifications "$KEYSTONE_CONF"
        fi
        ;;
    "stack post-config")
        echo_summary "Configuring FlowTap"
        if flowtap_has_server; then
            flowtap_configure_server
        fi
        if flowtap_has_extension; then
            flowtap_configure_extension
        fi
        if is_service_enabled flowtap-agent; then
            flowtap_configure_daemon
        fi
        if flowtap_has_agent; then
            flowtap_open_tunnel_port
        fi
        if is_service_enabled flowtap-ftc; then
            flowtap_configure_ftc
        fi
        if is_service_enabled flowtap-edge; then
            flowtap_configure_edge
        fi
        if is_service_enabled keystone; then
            flowtap_create_accounts
        fi
        # Before Horizon collects and compresses its static files.
        if is_service_enabled flowtap-dashboard; then
            flowtap_add_panel
        fi
        ;;
    "stack extra")
        if flowtap_has_extension; then
            flowtap_check_extension
        fi
        run_process flowtap-agent "$(flowtap_daemon_command)" root root
        run_process flowtap-ftc \
            "$(get_python_exec_prefix)/ftc serve --config-file $FLOWTAP_FTC_CONF"
        if is_service_enabled flowtap-edge; then
            flowtap_start_edge
        fi
        ;;
    "stack test-config")
        if is_service_enabled tempest; then
            flowtap_configure_tempest
        fi
        ;;
    unstack*)
        # The extension's flows and tunnel go with br-int, which DevStack deletes.
        stop_process flowtap-ftc
        flowtap_stop_daemon
        flowtap_stop_edge
        flowtap_close_tunnel_port
        flowtap_remove_panel
        ;;
    clean*)
        flowtap_remove_files "$FLOWTAP_FTC_CONF" ftc
        flowtap_remove_files "$FLOWTAP_AGENT_CONF" flowtap-agent
        flowtap_remove_files "$FLOWTAP_EDGE_CONF" flowtap-edge
        ;;
esac
