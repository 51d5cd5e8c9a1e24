# RBAC cannot say "its own". Apply this before the binding that lets nodes write claims.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: block-ipam-own-claims
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [block-ipam.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: [blockclaims, addressrequests]
  matchConditions:
    - name: is-node
      expression: "'system:nodes' in request.userInfo.groups"
  validations:
    - expression: >-
        (object == null || request.userInfo.username == 'system:node:' + object.spec.node) &&
        (oldObject == null || request.userInfo.username == 'system:node:' + oldObject.spec.node)
      message: a node may touch only its own claims
      reason: Forbidden
    # An owner's deletion would free the block under running pods; a finalizer would keep it for ever.
    - expression: >-
        request.operation == 'DELETE' ||
        (!has(object.metadata.ownerReferences) && !has(object.metadata.finalizers))
      message: a node may not give a claim an owner or a finalizer
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: block-ipam-own-claims
spec:
  policyName: block-ipam-own-claims
  validationActions: [Deny]
