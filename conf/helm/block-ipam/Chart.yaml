apiVersion: v2
name: block-ipam
description: A CNI IPAM plugin that leases pod addresses from per-node blocks
version: 0.3.0
appVersion: "0.3.0"
keywords: [cni, ipam, calico, multus]
