# serve run --address auto deploy/ray.yaml      See docs/scaling.md.
# Each replica reads its GRADWIRE_* settings from the environment that started Ray on its node.
# GRADWIRE_DATA_DIR must be a folder that all nodes share.

proxy_location: EveryNode

http_options:
  host: 0.0.0.0  # so replicas refuse to start without GRADWIRE_API_KEYS or GRADWIRE_NO_AUTH
  port: 8000

controller_options:
  runtime_env:
    env_vars:
      RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH: gradwire_service.cluster.proxy.middleware
      RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S: "20"  # with 5, `serve run` can fail on a busy node

applications:
  - name: gradwire
    route_prefix: /
    import_path: gradwire_service.cluster.replica:application
    deployments:
      - name: replica
        ray_actor_options: {num_cpus: 1, num_gpus: 1}
        # Ray reads a body before the replica has admitted it, so this is what bounds that memory.
        max_ongoing_requests: 16
        max_queued_requests: 128  # in each proxy; more get 503
        autoscaling_config:
          min_replicas: 2
          max_replicas: 64
          target_ongoing_requests: 8
          # Slow, because the sessions of a replica that goes must wait for it to write their tensors.
          upscale_delay_s: 60
          downscale_delay_s: 3600
        health_check_period_s: 2
        health_check_timeout_s: 30
        graceful_shutdown_timeout_s: 300  # for calls to end, and then to write kept tensors out
        request_router_config:
          request_router_class: gradwire_service.cluster.router.Router
          # A busy replica's sessions wait for it, since no other has their tensors.
          request_router_kwargs: {num_fallback_replicas: 0}
        logging_config: {enable_access_log: false}  # the app logs each call itself
