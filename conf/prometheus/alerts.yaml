# Alerts on the output of `block-ipam metrics`. docs/commands.md describes each metric.
groups:
  - name: block-ipam
    rules:
      - alert: BlockIpamPoolNearlyFull
        expr: >-
          block_ipam_pool_used_addresses / block_ipam_pool_addresses > 0.9
          and block_ipam_pool_disabled == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Pool {{ $labels.pool }} is {{ $value | humanizePercentage }} used on {{ $labels.instance }}.
          description: Run `block-ipam show --leases` there, then add a pool or move pods away.

      # With a cluster's ledger this needs `metrics --cluster` on at least one node. Where nodes
      # borrow, a claimed block is no less use to them.
      - alert: BlockIpamPoolNearlyClaimed
        expr: >-
          max by (network, pool) (
            block_ipam_pool_claimed_addresses / block_ipam_pool_addresses
            and block_ipam_pool_disabled == 0
            unless block_ipam_pool_borrowing == 1
          ) > 0.9
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Nodes have claimed {{ $value | humanizePercentage }} of pool {{ $labels.pool }}.
          description: Soon a node will get no new block. Add a pool, or run `block-ipam gc --nodes`.

      # Only with the calico ledger, and `metrics --cluster` on at least one node.
      - alert: BlockIpamPoolNearlyAllocated
        expr: >-
          max by (network, pool) (
            1 - block_ipam_pool_unallocated_addresses / block_ipam_pool_addresses
            and block_ipam_pool_disabled == 0
          ) > 0.9
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Calico has {{ $value | humanizePercentage }} of pool {{ $labels.pool }} allocated or marked.
          description: Add an IPPool. block_ipam_pool_idle_marked_addresses shows how much of that is idle.

      - alert: BlockIpamDuplicateAddresses
        expr: block_ipam_findings{kind=~"duplicate|overlap|unclaimed"} > 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: Pods on {{ $labels.instance }} may share addresses with others ({{ $labels.kind }}).
          description: Run `block-ipam check` there.

      # The gc timer mends most of these within minutes, so those that last need a person.
      - alert: BlockIpamNeedsRepair
        expr: block_ipam_findings{kind=~"damaged|missing|ledger|configuration|in-use|set-aside|dead"} > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Network {{ $labels.network }} on {{ $labels.instance }} has lasting findings ({{ $labels.kind }}).
          description: Run `block-ipam check` there, and see that block-ipam-gc.timer is active.

      - alert: BlockIpamApiUnreachable
        expr: block_ipam_api_up == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: block-ipam on {{ $labels.instance }} cannot use the Kubernetes API.
          description: After an hour of this, new pods get no address there. `block-ipam check` says why.

      - alert: BlockIpamUnreadable
        expr: block_ipam_errors > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: block-ipam on {{ $labels.instance }} cannot read a configuration or its state.
          description: Run `block-ipam check` there.

      - alert: BlockIpamMetricsStale
        expr: time() - block_ipam_last_run_timestamp_seconds > 600
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: block-ipam's metrics on {{ $labels.instance }} are no longer updated.
          description: See `systemctl status block-ipam-metrics.timer block-ipam-metrics.service`.
