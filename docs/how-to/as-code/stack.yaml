heat_template_version: 2021-04-16
resources:
  ids:
    type: OS::FlowTap::Monitor
    properties: {name: ids}
  sensor:
    type: OS::FlowTap::Member
    properties: {monitor: {get_resource: ids}, port: sensor}
  http:
    type: OS::FlowTap::Contract
    depends_on: sensor
    properties:
      src_port: web
      monitor: {get_resource: ids}
      flow: tcp; tp_dst = 80
      wait_for: active
  dns:
    type: OS::FlowTap::Policy
    depends_on: sensor
    properties: {text: {get_file: dns.dl}}
