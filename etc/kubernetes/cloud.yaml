# With OpenStack, this applies the policy to the project's ports, and passes the pods'
# alerts and links on. No node gets its credential. Put an application credential of the
# project in a clouds.yaml, as the entry "openstack", and then:
#
#   kubectl -n flowtap create secret generic flowtap-cloud --from-file clouds.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: flowtap-cloud
  namespace: flowtap
spec:
  # Two would undo each other's changes.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: flowtap-cloud
  template:
    metadata:
      labels:
        app.kubernetes.io/name: flowtap-cloud
    spec:
      serviceAccountName: flowtap-cloud
      nodeSelector:
        kubernetes.io/os: linux
      containers:
        - name: flowtap-cloud
          image: localhost/flowtap-pods:latest
          imagePullPolicy: IfNotPresent
          args:
            - cloud
            - --policy=/etc/flowtap/policy
            # Keep it the same as in daemonset.yaml.
            - --mode=enforce
            - --in-cluster
            - --namespace=$(NAMESPACE)
            - --os-cloud=openstack
          env:
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            runAsGroup: 65534
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
          resources:
            requests: {cpu: 50m, memory: 200Mi}
          volumeMounts:
            - name: policy
              mountPath: /etc/flowtap/policy
              readOnly: true
            - name: login
              mountPath: /etc/openstack
              readOnly: true
      volumes:
        - name: policy
          configMap: {name: flowtap-policy}
        - name: login
          secret: {secretName: flowtap-cloud}
