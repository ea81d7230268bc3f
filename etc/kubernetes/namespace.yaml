# Whoever can make pods or change the policy here controls every node.
apiVersion: v1
kind: Namespace
metadata:
  name: flowtap
  labels:
    pod-security.kubernetes.io/enforce: privileged
