# Lets the kubeconfig that whereabouts installed on each node serve block-ipam. Apply it after
# `block-ipam manifests`. All nodes share that account, so no policy can keep one to its own claims.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: block-ipam-whereabouts
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: block-ipam-node
subjects:
  - kind: ServiceAccount
    name: whereabouts
    namespace: kube-system
