# Every gateway reports the same workers, stores and dispatchers, so those are taken by `max`.
groups:
  - name: hexhail
    rules:
      - alert: HexhailGatewayDown
        expr: up{job="hexhail"} == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "Gateway {{ $labels.instance }} cannot be scraped, or the token has expired"

      - alert: HexhailGatewayNotReady
        expr: hexhail_gateway_ready == 0
        for: 30s
        labels: {severity: page}
        annotations:
          summary: "Gateway {{ $labels.instance }} reaches no worker"

      - alert: HexhailRequestsRefused
        expr: sum(rate(hexhail_gateway_refusals_total{status="503"}[5m])) > 1
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "Callers get 503; the gateways' logs say why"

      - alert: HexhailPingsLost
        expr: sum(rate(hexhail_gateway_pings_total{verdict="unavailable"}[5m])) / sum(rate(hexhail_gateway_pings_total[5m])) > 0.01
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "Over 1% of pings reach no worker"

      - alert: HexhailNearbyPartial
        expr: sum(rate(hexhail_gateway_nearby_total{outcome="partial"}[5m])) / sum(rate(hexhail_gateway_nearby_total[5m])) > 0.05
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "Over 5% of nearby answers may lack cars"

      - alert: HexhailNearbySlow
        expr: histogram_quantile(0.99, sum by (le) (rate(hexhail_gateway_nearby_seconds_bucket[5m]))) > 0.1
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "1% of nearby calls take over 100 ms"

      - alert: HexhailWorkerDown
        expr: max by (worker) (hexhail_worker_up) == 0
        for: 2m
        labels: {severity: ticket}
        annotations:
          summary: "Worker {{ $labels.worker }} is down; start it, or forget it with `hexhail ring remove`"

      - alert: HexhailWorkerBusy
        expr: max by (worker) (rate(hexhail_worker_cpu_seconds_total[5m])) > 0.8
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "The process of worker {{ $labels.worker }} uses most of a core"

      - alert: HexhailRingFlapping
        expr: max(delta(hexhail_ring_epoch[15m])) > 20
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "Drivers keep changing owner"

      - alert: HexhailRingChangeStuck
        expr: max(hexhail_ring_settled) == 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "A change of the ring does not finish"

      - alert: HexhailStoreProcessDown
        expr: max by (store) (hexhail_store_up) == 0
        for: 2m
        labels: {severity: ticket}
        annotations:
          summary: "Store process {{ $labels.store }} is down"

      - alert: HexhailStoreDown
        expr: max(hexhail_store_up) == 0
        for: 30s
        labels: {severity: page}
        annotations:
          summary: "No store process answers, so no trip can start or end"

      - alert: HexhailShardWithoutWriter
        expr: max by (shard) (hexhail_store_writer) == 0
        for: 30s
        labels: {severity: page}
        annotations:
          summary: "Shard {{ $labels.shard }} has no writer; check its database"

      - alert: HexhailRidersWaiting
        expr: max by (market) (hexhail_dispatch_oldest_unmatched_seconds) > 90
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "Riders in {{ $labels.market }} wait over 90 s for a driver"

      - alert: HexhailRoutingFallback
        expr: max by (market) (hexhail_dispatch_routing_fallback) == 1
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "Market {{ $labels.market }} prices by straight lines, as its routing server fails"

      - alert: HexhailPaymentsFailed
        expr: max by (market) (hexhail_store_payments_failed) > 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "Payments in {{ $labels.market }} wait for an operator"

      - alert: HexhailDeadLetters
        expr: max by (market) (hexhail_store_dead_letters) > 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "A webhook never took some events of {{ $labels.market }}"
