# Settings for `gemmscope serve --config FILE`. Every key is optional, and a relative path starts at this file.
# Take "# " off a line to use it. Lines with "##" are notes, or need values of your own. SIGHUP reloads the file.

# node: bench-07                  # this machine's name in topics; by default its host name

## Without this section, nothing is published.
# mqtt:
#   host: 127.0.0.1
#   port: 1883                    # 8883 with tls
#   accept_jobs: false            # whether messages may queue GEMM experiments
#   batch: 1s                     # how often each GPU's samples are sent
##  username: bench-07
##  password_file: mqtt-password  # or password_credential, the name of a systemd credential
##  tls: {ca_file: ca.pem, cert_file: node.pem, key_file: node.key}   # `tls: {}` trusts the system's authorities

## Without this section, no port is opened.
# metrics:
#   host: 127.0.0.1
#   port: 9877                    # of the dashboard, /metrics and /health
##  names: [gpu7.example.org]     # further names and addresses that the dashboard answers to

# telemetry:
#   period: 80ms                  # between background samples; runs sample on their own
#   keep: 7d                      # the oldest samples are deleted at this age,
#   max_size: 1GB                 # or at this size; runs are never removed
#   probe: false                  # counts each chip's own cycles; it holds some 260 MB on each GPU
##  replay: path/to/recording     # shows a recording's samples, labelled as a replay, in place of the sensors

# episodes:
#   publish_users: false          # whether user names may leave this machine
##  expected: [power_cap]         # causes that are normal on this machine: heat, limiter, power_cap or low_clock

# jobs:
#   tolerated_processes: 0        # other processes that a GPU may have and still count as free, such as a desktop
#   max_queued: 100
## These three limit jobs from MQTT and from other local users.
#   max_budget: 10min
#   max_problem: 8GiB
#   max_message: 64KiB
## The GPUs that jobs may use, and how their worker starts unless the experiment says otherwise.
##  devices: ["0000:03:00.0"]
##  python: /opt/venv/bin/python
##  launcher: apptainer exec --rocm pytorch.sif
##  env: {HIPBLASLT_WORKSPACE_SIZE: "131072"}

## Schedules, `submit` and MQTT jobs can ask for these by name. Each is written here, or is the path of a file.
# experiments:
#   nightly:
#     problem: {m: 8192, n: 8192, k: 8192, dtype: bf16, trans_a: T}
## A `watch` or `compare` of your own program, with its flags as keys. Only this config can hold a command.
#   training:
#     watch: python train.py --steps 200
#     directory: /srv/model       # by default this file's
#     pattern: 'step took (\S+) ms'
#   attention:
#     compare: [python infer.py, python infer.py --fused]
#     names: [plain, fused]
#     env: {HF_HOME: /srv/cache}

# schedules:
#   - {experiment: nightly, at: "02:30", days: [mon, tue, wed, thu, fri], device: all}   # local time
#   - {experiment: nightly, every: 12h}
