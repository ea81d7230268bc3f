# An example: the inline monitor "gate", with a member on every node. A policy uses it so:
#
#   execute[flowtap:protect("web", "gate")]
apiVersion: v1
kind: ConfigMap
metadata:
  name: flowtap-monitor
  namespace: flowtap
data:
  flowtap-monitor.conf: |
    [member]
    pods_socket = /run/flowtap-pods/members/socket
    monitor = gate
    mode = inline
    interface = flowtap0

    [engine]
    name = none
    # The container confines and limits it.
    isolate = false
    cpu_limit = 0
    memory_limit_mb = 0

    [logs]
    max_total_mb = 512
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: flowtap-monitor
  namespace: flowtap
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: flowtap-monitor
  template:
    metadata:
      labels:
        app.kubernetes.io/name: flowtap-monitor
    spec:
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/os: linux
      containers:
        - name: flowtap-monitor
          image: localhost/flowtap-monitor:latest
          imagePullPolicy: IfNotPresent
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              add: [BPF, IPC_LOCK, NET_ADMIN, NET_RAW, PERFMON]
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 2Gi}
          volumeMounts:
            - name: config
              mountPath: /etc/flowtap-monitor
              readOnly: true
            # Not its parent, which also holds the sockets that control the node.
            - name: members
              mountPath: /run/flowtap-pods/members
              readOnly: true
            - name: state
              mountPath: /var/lib/flowtap-monitor
            - name: logs
              mountPath: /var/log/flowtap-monitor
      volumes:
        - name: config
          configMap: {name: flowtap-monitor}
        - name: members
          hostPath: {path: /run/flowtap-pods/members, type: Directory}
        - name: state
          emptyDir: {}
        - name: logs
          emptyDir: {}
