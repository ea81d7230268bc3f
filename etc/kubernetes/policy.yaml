# Each key is a file of the policy. Nodes follow a change without a restart, as soon as
# their kubelet has seen it, which can take a minute or two.
apiVersion: v1
kind: ConfigMap
metadata:
  name: flowtap-policy
  namespace: flowtap
data:
  policy.dl: |
    # In the namespace shop, each part finds and reaches only what it depends on.
    part("web")  part("database")

    service(name, pod) :-
        part(name),
        kubernetes:pods(uid=pod, namespace="shop"),
        kubernetes:pod_labels(pod, "app", name)
    service("outside", "0.0.0.0/0")
    service("outside", "::/0")

    execute[flowtap:isolate(name)] :- part(name)

    may_connect("outside", "web", "tcp", 8080)
    may_connect("web", "database", "tcp", 5432)
