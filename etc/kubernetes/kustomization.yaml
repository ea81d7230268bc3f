# FlowTap for pods:   kubectl apply -k etc/kubernetes
#
# See docs/how-to/protect-pods.rst.

apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - rbac.yaml
  - policy.yaml
  - daemonset.yaml
  # A monitor on each node.
  #- monitor.yaml
  # With OpenStack.
  #- cloud-rbac.yaml
  #- cloud.yaml

# Build these from etc/containers, and give the names that they have in your registry.
images:
  - name: localhost/flowtap-pods
    newName: localhost/flowtap-pods
    newTag: latest
  - name: localhost/flowtap-monitor
    newName: localhost/flowtap-monitor
    newTag: latest
