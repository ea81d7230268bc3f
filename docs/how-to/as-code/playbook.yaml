- hosts: localhost
  gather_facts: false
  tasks:
    - flowtap.cloud.monitor: {name: ids}
    - flowtap.cloud.member: {monitor: ids, port: sensor}
    - flowtap.cloud.contract:
        name: http
        src_port: web
        monitor: ids
        flow: tcp; tp_dst = 80
        wait: true
    - flowtap.cloud.policy:
        name: dns
        text: "{{ lookup('file', 'dns.dl', rstrip=false) }}"
        wait: true
