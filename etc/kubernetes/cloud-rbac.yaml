# What flowtap-pods cloud may do in a cluster, besides reading the objects that make up
# the kubernetes: tables, which rbac.yaml allows it. It writes one ConfigMap and no more.
apiVersion: v1
kind: ServiceAccount
metadata: {name: flowtap-cloud, namespace: flowtap}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: flowtap-cloud}
rules:
  # Alerts.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: flowtap-cloud}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: flowtap-cloud}
subjects:
  - {kind: ServiceAccount, name: flowtap-cloud, namespace: flowtap}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: flowtap-cloud, namespace: flowtap}
rules:
  # Each node's announcement, and its links.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch]
  # The cloud's tables.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [flowtap-cloud]
    verbs: [list, watch, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: flowtap-cloud, namespace: flowtap}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: flowtap-cloud}
subjects:
  - {kind: ServiceAccount, name: flowtap-cloud, namespace: flowtap}
