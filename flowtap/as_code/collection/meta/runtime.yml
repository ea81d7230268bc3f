requires_ansible: ">=2.19"
action_groups:
  all: [contract, member, monitor, policy]
