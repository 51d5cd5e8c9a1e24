# One line per request, so that tests can count a user's requests.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: None
    users: [system:apiserver, system:kube-controller-manager, system:kube-scheduler]
  - level: None
    nonResourceURLs: [/readyz]
  # A watch is logged when it starts, since it may outlast the test.
  - level: Metadata
    verbs: [watch]
    omitStages: [ResponseComplete]
  - level: Metadata
    omitStages: [ResponseStarted]
