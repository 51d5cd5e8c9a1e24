# One BlockClaim per block that a node owns. Needs Kubernetes 1.31 or later.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: blockclaims.block-ipam.io
spec:
  group: block-ipam.io
  scope: Cluster
  names:
    kind: BlockClaim
    plural: blockclaims
    singular: blockclaim
  versions:
    - name: v1
      served: true
      storage: true
      selectableFields:
        - jsonPath: .spec.node
        - jsonPath: .spec.network
        - jsonPath: .spec.region
        - jsonPath: .spec.addressSpace
      additionalPrinterColumns:
        - {name: CIDR, type: string, jsonPath: .spec.cidr}
        - {name: Node, type: string, jsonPath: .spec.node}
        - {name: Network, type: string, jsonPath: .spec.network}
        - {name: Used, type: integer, jsonPath: .status.used}
        - {name: Orphaned, type: date, jsonPath: .status.orphanedSince}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Addresses, type: string, jsonPath: .spec.addresses, priority: 1}
        - {name: Machine, type: string, jsonPath: .spec.machineID, priority: 1}
      schema:
        openAPIV3Schema:
          description: A node's right to lease the addresses of one block.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [network, cidr, region, node]
              # Nodes look for overlap within one region, so a wrong region would hide a claim.
              x-kubernetes-validations:
                - rule: >-
                    isCIDR(self.region) && string(cidr(self.region).masked()) == self.region &&
                    cidr(self.region).prefixLength() == (cidr(self.region).ip().family() == 4 ? 20 : 116)
                  message: region must be a /20 or an IPv6 /116, in canonical form
                # Not `containsCIDR`, which refuses valid claims up to Kubernetes 1.32.3.
                - rule: >-
                    isCIDR(self.cidr) && string(cidr(self.cidr).masked()) == self.cidr &&
                    isCIDR(self.region) && cidr(self.region).containsIP(cidr(self.cidr).ip()) &&
                    cidr(self.region).prefixLength() <= cidr(self.cidr).prefixLength()
                  message: cidr must lie in region, in canonical form
                - rule: >-
                    self.cidr == oldSelf.cidr && self.node == oldSelf.node &&
                    self.network == oldSelf.network && self.addressSpace == oldSelf.addressSpace
                  message: cidr, node, network and addressSpace cannot change
              properties:
                network:
                  description: The CNI network's name.
                  type: string
                  maxLength: 255
                addressSpace:
                  description: Claims in different address spaces may overlap.
                  type: string
                  maxLength: 40
                  default: ""
                cidr:
                  description: The block.
                  type: string
                  maxLength: 43
                region:
                  description: The /20 (IPv6 /116) around the block. Blocks that overlap share it.
                  type: string
                  maxLength: 43
                node:
                  description: >-
                    The name of the Node that owns the block; or, for a sticky address, its
                    workload as KIND/NAMESPACE/NAME/INTERFACE.
                  type: string
                  minLength: 1
                  maxLength: 253
                machineID:
                  description: Tells the owner from a later machine with the same name.
                  type: string
                  maxLength: 255
                addresses:
                  description: The Node's internal addresses, which other nodes route the block to.
                  type: array
                  maxItems: 2
                  items:
                    type: string
                    maxLength: 45
                    x-kubernetes-validations:
                      - rule: isIP(self)
                        message: must be an IP address
                confirmations:
                  description: Raised when the owner adopts the claim again, to void a late delete.
                  type: integer
                  format: int32
                  minimum: 0
            status:
              type: object
              properties:
                orphanedSince:
                  description: When `block-ipam gc --nodes` found the owner gone or replaced.
                  type: string
                  format: date-time
                used:
                  description: How many addresses were leased when the owner last said.
                  type: integer
                  format: int32
                  minimum: 0
---
# A node that finds nothing to claim asks the owners for their idle addresses.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: addressrequests.block-ipam.io
spec:
  group: block-ipam.io
  scope: Cluster
  names:
    kind: AddressRequest
    plural: addressrequests
    singular: addressrequest
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Node, type: string, jsonPath: .spec.node}
        - {name: Network, type: string, jsonPath: .spec.network}
        - {name: Range, type: string, jsonPath: .spec.range}
        - {name: Expires, type: string, jsonPath: .spec.expires}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: A node's request that other nodes yield idle addresses.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [node, network, range, expires]
              properties:
                node:
                  description: The name of the Node that waits.
                  type: string
                  minLength: 1
                  maxLength: 253
                network:
                  description: The CNI network's name.
                  type: string
                  maxLength: 255
                addressSpace:
                  description: The network's address space.
                  type: string
                  maxLength: 40
                range:
                  description: One address, or FIRST-LAST if any of those will do.
                  type: string
                  maxLength: 79
                expires:
                  description: After this it is ignored, and `block-ipam gc --nodes` deletes it.
                  type: string
                  format: date-time
---
# A pool of a network that has `"ledger": "kubernetes"` and no `pools`. Administrators write these.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: addresspools.block-ipam.io
spec:
  group: block-ipam.io
  scope: Cluster
  names:
    kind: AddressPool
    plural: addresspools
    singular: addresspool
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Network, type: string, jsonPath: .spec.network}
        - {name: CIDR, type: string, jsonPath: .spec.cidr}
        - {name: Nodes, type: string, jsonPath: .spec.nodeSelector}
        - {name: Disabled, type: boolean, jsonPath: .spec.disabled}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Addresses from which the nodes of one network claim blocks.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [network, cidr]
              properties:
                network:
                  description: The CNI network's name.
                  type: string
                  maxLength: 255
                cidr:
                  description: The pool, such as 10.1.0.0/16.
                  type: string
                  maxLength: 43
                  x-kubernetes-validations:
                    # Kubernetes 1.31 cannot estimate the cost of `==` between CIDRs, and refuses it.
                    - rule: isCIDR(self) && cidr(self).masked() in [cidr(self)]
                      message: must be one CIDR with no host bits set, such as 10.1.0.0/16
                name:
                  description: What pods call it in their annotations. By default, the object's name.
                  type: string
                  maxLength: 255
                blockSize:
                  description: The prefix length of a block.
                  type: integer
                gateway:
                  description: An address, or `none`.
                  type: string
                rangeStart:
                  description: The first address that ordinary pods get.
                  type: string
                rangeEnd:
                  description: The last address that ordinary pods get.
                  type: string
                exclude:
                  description: Addresses, CIDRs or ranges that no pod gets.
                  type: array
                  items: {type: string}
                onRequest:
                  description: Addresses, CIDRs or ranges that only a pod that asks for one gets.
                  type: array
                  items: {type: string}
                namespaces:
                  description: Only pods in these namespaces use the pool.
                  type: array
                  items: {type: string}
                nodeSelector:
                  description: Only these nodes use the pool; a selector as `kubectl -l` takes it.
                  type: string
                disabled:
                  description: Gives no new address. Running pods keep theirs.
                  type: boolean
