#!/bin/bash
# Take DevStack's own steps that bear on a Neutron plugin, with its own functions.
#
#   phases.sh stack|unstack|clean
#
# A test holds the lines that are marked "step" to their order in stack.sh.
# shellcheck disable=SC1090,SC1091,SC2034,SC2086
TOP_DIR=$PWD/devstack
FILES=$TOP_DIR/files
MODE=$1

source $TOP_DIR/functions
GetDistro
extract_localrc_section $TOP_DIR/local.conf $TOP_DIR/localrc $TOP_DIR/.localrc.auto
source $TOP_DIR/stackrc
SSL_BUNDLE_FILE=$DATA_DIR/ca-bundle.pem
PYTHON=python3
function echo_summary { echo "$@"; }

if [[ $MODE == stack ]]; then
    set -o errexit # step
fi
source $TOP_DIR/lib/database
source $TOP_DIR/lib/rpc_backend
run_phase override_defaults # step
for library in apache tls horizon keystone nova placement neutron; do
    source $TOP_DIR/lib/$library
done
run_phase source # step

if [[ $MODE != stack ]]; then
    run_phase $MODE
    exit
fi

if initialize_database_backends; then
    define_database_baseurl
fi
run_phase stack pre-install # step
if is_service_enabled keystone; then
    configure_keystone # step
fi
# Unlike run_phase, this leaves out the cloning and configuring of Tempest.
run_plugins stack install # step
if is_service_enabled keystone; then
    # The test's mark of what Keystone starts with.
    cp $KEYSTONE_CONF $DEST/keystone-at-start.conf
fi
configure_neutron # step
if is_service_enabled mysql; then
    init_neutron # step
fi
run_phase stack post-config # step
merge_config_group $TOP_DIR/local.conf post-config # step
if is_service_enabled q-svc neutron-api; then
    configure_neutron_after_post_config # step
fi
start_neutron # step
run_phase stack extra # step
if is_service_enabled tempest; then
    install_tempest_plugins
fi
run_plugins stack test-config # step
