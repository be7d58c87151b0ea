# For a team's own Prefect server and workers. docs/operations.md has the steps.
# Workers need leakgauge installed, and LEAKGAUGE_CONFIG set to the full path of your YAML file.
name: leakgauge
pull: []

definitions:
  pool: &pool
    name: leakgauge

deployments:
  - name: on-demand
    entrypoint: leakgauge.flows.deployments.on_demand
    work_pool: *pool

  - name: nightly
    entrypoint: leakgauge.flows.deployments.nightly
    work_pool: *pool
    schedules:
      - cron: 0 2 * * *
        timezone: UTC

  - name: on-checkpoint
    entrypoint: leakgauge.flows.deployments.on_checkpoint
    work_pool: *pool

  # Starts the runs of on-checkpoint, as `leakgauge serve` does. Each run watches until the next one is due.
  - name: watch
    entrypoint: leakgauge.flows.deployments.watch
    work_pool: *pool
    concurrency_limit:
      limit: 1
      collision_strategy: CANCEL_NEW
    schedules:
      - interval: 300
