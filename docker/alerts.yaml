# Example Prometheus rules. Scrape each deployment as its own job, named shoal or shoal-SOMETHING.
groups:
  - name: shoal
    rules:
      - alert: ShoalDown
        # A job without targets has no `up` series. It fires for a day, or while no job has any.
        expr: >-
          max by (job) (up{job=~"shoal.*"}) == 0
          or (
            max by (job) (max_over_time(up{job=~"shoal.*"}[1d]))
            unless max by (job) (up{job=~"shoal.*"})
          )
          or on () absent(up{job=~"shoal.*"})
        for: 2m
        labels: {severity: page}
        annotations:
          summary: No worker of {{ or $labels.job "Shoal" }} responds.
      - alert: ShoalHasNoOwner
        expr: max by (job, task) (shoal_role{role="owner"}) == 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: Task {{ $labels.task }} is paused, or stuck restoring. The worker's log says why.
      - alert: ShoalStalled
        expr: >-
          sum by (job) (shoal_lag_records) > 100
          and sum by (job) (rate(shoal_records_total[5m])) == 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: Records are waiting and none is being committed.
      - alert: ShoalFallingBehind
        expr: shoal_lag_records > 100000 and deriv(shoal_lag_records[15m]) > 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: The backlog of task {{ $labels.task }} keeps growing.
      - alert: ShoalRejecting
        expr: >-
          sum by (job) (rate(shoal_rejections_total[10m]))
          / sum by (job) (rate(shoal_records_total[10m])) > 0.05
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: Over 5% of records are rejected. Run `shoal check` to see why.
      - alert: ShoalMostlyNoise
        expr: shoal_noise_share > 0.9
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: Nearly every record is noise. Run `shoal check` to see the fields in use.
      - alert: ShoalCheckpointOld
        expr: >-
          shoal_checkpoint_age_seconds > 1800
          and on (job, instance) rate(shoal_records_total[5m]) > 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: Records flow but no checkpoint is written, so a takeover would be slow.
      - alert: ShoalRestarting
        expr: increase(shoal_restarts_total[15m]) > 5
        labels: {severity: ticket}
        annotations:
          summary: Transactions keep failing, and each failure costs a restore.
