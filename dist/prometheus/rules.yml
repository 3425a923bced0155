# Recording rules for trident-bpf, which dashboard.json needs. They record rates and no shares, so
# that a share of any set of nodes is still a ratio of two sums.
groups:
  - name: trident-bpf
    rules:
      - record: instance:trident_cpu_seconds:rate5m
        expr: rate(trident_all_jobs_cpu_seconds_total[5m])
      - record: instance:trident_allocated_cpu_seconds:rate5m
        expr: rate(trident_all_jobs_allocated_cpu_seconds_total[5m])
      - record: instance:trident_run_queue_seconds:rate5m
        expr: rate(trident_all_jobs_run_queue_seconds_total[5m])
      - record: instance:trident_io_wait_seconds:rate5m
        expr: rate(trident_all_jobs_io_wait_seconds_total[5m])
      - record: instance:trident_counted_seconds:rate5m
        expr: rate(trident_all_jobs_counted_seconds_total[5m])
      - record: instance:trident_instructions:rate5m
        expr: rate(trident_all_jobs_instructions_total[5m])
      - record: instance:trident_cycles:rate5m
        expr: rate(trident_all_jobs_cycles_total[5m])
      - record: instance_category:trident_topdown_seconds:rate5m
        expr: rate(trident_all_jobs_topdown_seconds_total[5m])

      # From a node's own totals under --listen-by, or else from its jobs.
      - record: instance_user:trident_cpu_seconds:rate5m
        expr: |
          rate(trident_user_cpu_seconds_total[5m])
          or sum by (job, instance, user) (
            rate(trident_job_cpu_seconds_total[5m])
            * on (job, instance, name) group_left (user) trident_job_info{user!=""}
          )
      - record: instance_user:trident_allocated_cpu_seconds:rate5m
        expr: |
          rate(trident_user_allocated_cpu_seconds_total[5m])
          or sum by (job, instance, user) (
            rate(trident_job_allocated_cpu_seconds_total[5m])
            * on (job, instance, name) group_left (user) trident_job_info{user!=""}
          )
      - record: instance_account:trident_cpu_seconds:rate5m
        expr: |
          rate(trident_account_cpu_seconds_total[5m])
          or sum by (job, instance, account) (
            rate(trident_job_cpu_seconds_total[5m])
            * on (job, instance, name) group_left (account) trident_job_info{account!=""}
          )
      - record: instance_account:trident_allocated_cpu_seconds:rate5m
        expr: |
          rate(trident_account_allocated_cpu_seconds_total[5m])
          or sum by (job, instance, account) (
            rate(trident_job_allocated_cpu_seconds_total[5m])
            * on (job, instance, name) group_left (account) trident_job_info{account!=""}
          )
