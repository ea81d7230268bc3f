#cloud-config
# User data for a security VM that runs Suricata, on Debian 13 or Ubuntu 24.04. Its
# first NIC reaches Keystone and Neutron, and its second is the member's port:
#
#   openstack server create ids-1 --image debian-13 --flavor m1.small \
#       --network management --port ids-1 --use-config-drive \
#       --user-data flowtap-monitor.yaml
#
# Replace SOURCE with the URL of a FlowTap source archive. Take the values of monitor
# and [service_auth] from:
#
#   openstack flowtap monitor credential create ids --nic ens4

# The member's NIC gets no route, since its network's default one would hide Keystone.
bootcmd:
  - |
    file=/etc/systemd/network/05-member.network
    [ ! -e $file ] || exit 0
    nic=$(ls -v /sys/class/net | grep ^e | sed -n 2p)
    printf '[Match]\nName=%s\n[Network]\nIPv6AcceptRA=no\n' "$nic" >$file
    systemctl restart systemd-networkd

package_update: true
packages:
  - ethtool
  - iproute2
  - libbpf1
  - nftables
  - python3-venv
  - suricata
  # With these, pip compiles the gate of an inline member, which is then faster.
  - gcc
  - libc6-dev
  - python3-dev

write_files:
  - path: /etc/flowtap-monitor/flowtap-monitor.conf
    permissions: "0600"
    content: |
      [member]
      monitor = ids
      # Its name differs between hypervisors, so a command below puts it in.
      interface = NIC

      [engine]
      name = suricata
      suricata_rules = /etc/flowtap-monitor/site.rules

      [service_auth]
      auth_type = v3applicationcredential
      auth_url = https://controller:5000/v3
      application_credential_id = ID
      application_credential_secret = SECRET
  - path: /etc/flowtap-monitor/site.rules
    content: |
      alert http any any -> any any (msg:"Path traversal"; http.uri.raw; content:"../"; sid:1000001;)

runcmd:
  - systemctl disable --now suricata
  - nic=$(sed -n s/^Name=//p /etc/systemd/network/05-member.network)
  - sed -i "s/= NIC/= $nic/" /etc/flowtap-monitor/flowtap-monitor.conf
  - mkdir -p /usr/local/src/flowtap
  - curl -fsSL SOURCE | tar -xz --strip-components=1 -C /usr/local/src/flowtap
  - python3 -m venv /opt/flowtap
  - /opt/flowtap/bin/pip install -c /usr/local/src/flowtap/constraints.txt '/usr/local/src/flowtap[monitor]'
  - ln -s /opt/flowtap/bin/flowtap-monitor /usr/local/bin/
  - cp /usr/local/src/flowtap/etc/systemd/flowtap-monitor.service /etc/systemd/system/
  - systemctl enable --now --no-block flowtap-monitor
