# What flowtap-pods may do in a cluster. It reads no Secret and changes no workload.
#
# The nodes share one account, so the admission policy at the end keeps each to its own
# Leases and Events. It knows a node from the token that Kubernetes gives a pod, which
# takes Kubernetes 1.30. A daemon outside a pod needs a token that names its node:
#
#   kubectl -n flowtap create token flowtap-pods \
#       --bound-object-kind Node --bound-object-name NODE
apiVersion: v1
kind: ServiceAccount
metadata: {name: flowtap-pods, namespace: flowtap}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: flowtap-tables}
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, pods, services]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: flowtap-tables}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: flowtap-tables}
subjects:
  - {kind: ServiceAccount, name: flowtap-pods, namespace: flowtap}
  - {kind: ServiceAccount, name: flowtap-cloud, namespace: flowtap}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: flowtap-pods}
rules:
  # A pod that a NetworkPolicy selects keeps its CNI's path.
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch]
  - apiGroups: [policy.networking.k8s.io]
    resources: [adminnetworkpolicies, baselineadminnetworkpolicies, clusternetworkpolicies]
    verbs: [list, watch]
  # Alerts.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: flowtap-pods}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: flowtap-pods}
subjects:
  - {kind: ServiceAccount, name: flowtap-pods, namespace: flowtap}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: flowtap-pods, namespace: flowtap}
rules:
  # Each node's announcement, and its links.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch, create, patch]
  # The cloud's tables. No node may write a ConfigMap, as the policy is in one.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [flowtap-cloud]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: flowtap-pods, namespace: flowtap}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: flowtap-pods}
subjects:
  - {kind: ServiceAccount, name: flowtap-pods, namespace: flowtap}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: flowtap-pods}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [coordination.k8s.io]
        apiVersions: [v1]
        resources: [leases]
        operations: [CREATE, UPDATE]
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [events]
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: is-a-node
      expression: >-
        request.userInfo.username == "system:serviceaccount:flowtap:flowtap-pods"
  variables:
    - name: node
      expression: >-
        request.userInfo.?extra[?"authentication.kubernetes.io/node-name"]
        .orValue([""])[0]
  validations:
    - expression: variables.node != ""
      message: flowtap-pods needs a token that is bound to a pod or to a node
      reason: Forbidden
    - expression: >-
        request.resource.resource != "leases" ||
        object.metadata.name in ["node." + variables.node, "links." + variables.node]
      message: a node writes only its own Leases
      reason: Forbidden
    - expression: >-
        request.resource.resource != "events" ||
        [object, oldObject].all(event, event == null || (
          event.?source.?component.orValue("") == "flowtap-pods" &&
          event.?source.?host.orValue("") == variables.node))
      message: a node writes only its own Events
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: flowtap-pods}
spec:
  policyName: flowtap-pods
  validationActions: [Deny]
