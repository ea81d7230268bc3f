# flowtap-pods on every node. Deleting this leaves the pods' rules in force, and keeps new
# pods from starting. remove.patch takes FlowTap off the nodes.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: flowtap-pods
  namespace: flowtap
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: flowtap-pods
  template:
    metadata:
      labels:
        app.kubernetes.io/name: flowtap-pods
    spec:
      serviceAccountName: flowtap-pods
      hostNetwork: true
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: flowtap-pods
          image: localhost/flowtap-pods:latest
          imagePullPolicy: IfNotPresent
          args:
            - run
            - --policy=/etc/flowtap/policy
            - --mode=enforce
            - --in-cluster
            - --node=$(NODE)
            - --node-address=$(NODE_ADDRESS)
            - --namespace=$(NAMESPACE)
            - --cni-bin-dir=/opt/cni/bin
            - --cni-conf-dir=/etc/cni/net.d
          env:
            - name: NODE
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: NODE_ADDRESS
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          securityContext:
            privileged: true
          resources:
            requests: {cpu: 100m, memory: 200Mi}
          readinessProbe:
            exec:
              command: [flowtap-pods, status]
            periodSeconds: 5
            timeoutSeconds: 20
          volumeMounts:
            - name: policy
              mountPath: /etc/flowtap/policy
              readOnly: true
            # A mount in here holds the private namespace while no daemon runs.
            - name: state
              mountPath: /run/flowtap-pods
              mountPropagation: Bidirectional
            # The links that ftc suggest reads must outlast an upgrade.
            - name: logs
              mountPath: /var/log/flowtap-pods
            - name: netns
              mountPath: /var/run/netns
              mountPropagation: HostToContainer
            - name: cni-bin
              mountPath: /opt/cni/bin
            - name: cni-conf
              mountPath: /etc/cni/net.d
            # Only for a node that runs wireguard-go, since its kernel has no WireGuard.
            - name: wireguard
              mountPath: /var/run/wireguard
      volumes:
        - name: policy
          configMap: {name: flowtap-policy}
        - name: state
          hostPath: {path: /run/flowtap-pods, type: DirectoryOrCreate}
        - name: logs
          hostPath: {path: /var/log/flowtap-pods, type: DirectoryOrCreate}
        - name: netns
          hostPath: {path: /var/run/netns, type: DirectoryOrCreate}
        - name: cni-bin
          hostPath: {path: /opt/cni/bin, type: Directory}
        - name: cni-conf
          hostPath: {path: /etc/cni/net.d, type: Directory}
        - name: wireguard
          hostPath: {path: /var/run/wireguard, type: DirectoryOrCreate}
