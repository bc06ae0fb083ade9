# The stack of `tonnage up`, one container a program. docs/tasks/run-in-docker.md is the manual.
# Flags and settings repeat tonnage_cli/stack/configuration.py, which gives the reasons; a test holds them equal.
name: tonnage

x-confined: &confined
  user: "65532:65532"
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  volumes: ["stack:/stack:ro"]

x-tonnage: &tonnage
  <<: *confined
  image: ${TONNAGE_IMAGE:-tonnage:0.1.0}
  # `configure` builds it if it is missing.
  pull_policy: never

x-helper: &helper
  <<: *tonnage
  entrypoint: [python, -m, tonnage_cli.compose]

x-step: &step
  <<: *helper
  restart: "no"
  volumes: ["stack:/stack"]
  # The Kubernetes client copies a kubeconfig's inline CA to a file.
  tmpfs: [/tmp]

x-configured: &configured
  configure: {condition: service_completed_successfully}

x-seeded: &seeded
  seed: {condition: service_completed_successfully}

x-service: &service
  <<: *tonnage
  depends_on:
    <<: *seeded
    nats-server: {condition: service_started}
    trace-relay: {condition: service_started}
  healthcheck:
    test:
      - CMD
      - python
      - -ISc
      - import http.client as h; c = h.HTTPConnection("127.0.0.1", 9400, timeout=5); c.request("GET", "/readyz"); r = c.getresponse(); print(r.read().decode()); raise SystemExit(r.status != 200)
    interval: 5s
    timeout: 10s
    start_period: 2m

x-settings: &settings
  TONNAGE_CONFIG: /stack/state/settings.yaml
  TONNAGE_NATS__URL: nats://nats-server:4222
  TONNAGE_NATS__USER: tonnage
  TONNAGE_NATS__PASSWORD_FILE: /stack/state/nats-password
  TONNAGE_TOPOLOGY__MODELS_DIR: /stack/models
  TONNAGE_TELEMETRY__LISTEN: 0.0.0.0:9400
  TONNAGE_TELEMETRY__OTLP_ENDPOINT: http://trace-relay:4318

x-kube-scheduler: &kube-scheduler
  <<: *confined
  image: ${KUBE_SCHEDULER_IMAGE:-registry.k8s.io/kube-scheduler:v1.34.3}
  entrypoint: [kube-scheduler]
  depends_on: *seeded

x-observability: &observability
  profiles: [observability]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  # Three steps, which every `up` runs in this order.

  configure:
    <<: *step
    build:
      context: .
      args:
        BASE_IMAGE: ${BASE_IMAGE:-python:3.11-slim-bookworm}
    command: [configure, "--api-url=https://127.0.0.1:${KUBE_APISERVER_PORT:-7443}"]
    # Only root can give the volume to the containers' user, and the kubeconfig to you.
    user: "0:0"
    cap_add: [CHOWN, DAC_OVERRIDE, FOWNER]
    network_mode: none
    volumes:
      - stack:/stack
      - ${TONNAGE_OUTPUT_DIR:-./.tonnage}:/host/output
      - ./docker-compose.yml:/host/checkout:ro
      - type: bind
        source: ${TONNAGE_SETTINGS_DIR:-./services/tonnage_cli/compose/settings}
        target: /host/settings
        read_only: true
        bind: {create_host_path: false}

  seed:
    <<: *step
    command: [seed, "--nodes=${TONNAGE_NODES:-2}", "--nats-url=nats://127.0.0.1:${NATS_PORT:-4222}"]
    depends_on: [kube-apiserver]

  register:
    <<: *step
    command: [register, "--nodes=${TONNAGE_NODES:-2}"]
    depends_on:
      kube-controller-manager: {condition: service_started}
      kube-scheduler: {condition: service_started}
      kube-scheduler-tonnage: {condition: service_started}
      accounting: {condition: service_healthy}
      scheduler: {condition: service_healthy}
      admission: {condition: service_healthy}
      refit: {condition: service_healthy}
      topology: {condition: service_healthy}
      view: {condition: service_healthy}

  # Kubernetes and NATS.

  etcd:
    <<: *confined
    image: ${ETCD_IMAGE:-registry.k8s.io/etcd:3.6.5-0}
    entrypoint: [etcd]
    command:
      - --data-dir=/stack/state/etcd
      - --listen-client-urls=https://0.0.0.0:2379
      - --advertise-client-urls=https://etcd:2379
      - --listen-peer-urls=https://0.0.0.0:2380
      - --initial-advertise-peer-urls=https://etcd:2380
      - --initial-cluster=default=https://etcd:2380
      - --cert-file=/stack/state/etcd.crt
      - --key-file=/stack/state/etcd.key
      - --trusted-ca-file=/stack/state/etcd-ca.crt
      - --client-cert-auth=true
      - --peer-cert-file=/stack/state/etcd.crt
      - --peer-key-file=/stack/state/etcd.key
      - --peer-trusted-ca-file=/stack/state/etcd-ca.crt
      - --peer-client-cert-auth=true
    volumes: ["stack:/stack"]
    depends_on: *configured

  kube-apiserver:
    <<: *confined
    image: ${KUBE_APISERVER_IMAGE:-registry.k8s.io/kube-apiserver:v1.34.3}
    entrypoint: [kube-apiserver]
    command:
      - --bind-address=0.0.0.0
      - --secure-port=6443
      - --tls-cert-file=/stack/state/tls.crt
      - --tls-private-key-file=/stack/state/tls.key
      - --etcd-servers=https://etcd:2379
      - --etcd-cafile=/stack/state/etcd-ca.crt
      - --etcd-certfile=/stack/state/etcd.crt
      - --etcd-keyfile=/stack/state/etcd.key
      - --advertise-address=192.0.2.1
      - --endpoint-reconciler-type=none
      - --service-cluster-ip-range=10.96.0.0/16
      - --token-auth-file=/stack/state/tokens.csv
      - --authorization-mode=Node,RBAC
      - --allow-privileged=true
      - --service-account-issuer=https://kubernetes.default.svc
      - --service-account-key-file=/stack/state/service-accounts.key
      - --service-account-signing-key-file=/stack/state/service-accounts.key
      - --feature-gates=WatchList=false
      - --disable-admission-plugins=TaintNodesByCondition
      - --audit-policy-file=/stack/state/audit-policy.yaml
      - --audit-log-path=/stack/audit.log
      - --proxy-client-cert-file=/stack/state/front-proxy.crt
      - --proxy-client-key-file=/stack/state/front-proxy.key
      - --requestheader-client-ca-file=/stack/state/front-proxy-ca.crt
      - --requestheader-allowed-names=tonnage-front-proxy
      - --requestheader-username-headers=X-Remote-User
      - --requestheader-group-headers=X-Remote-Group
      - --requestheader-extra-headers-prefix=X-Remote-Extra-
    # The image's binary carries this capability, and the kernel refuses to run it without.
    cap_add: [NET_BIND_SERVICE]
    volumes: ["stack:/stack"]
    ports: ["127.0.0.1:${KUBE_APISERVER_PORT:-7443}:6443"]
    # It would wait a minute for open watches to end.
    stop_grace_period: 2s
    depends_on: [etcd]

  kube-controller-manager:
    <<: *confined
    image: ${KUBE_CONTROLLER_MANAGER_IMAGE:-registry.k8s.io/kube-controller-manager:v1.34.3}
    entrypoint: [kube-controller-manager]
    command:
      - --kubeconfig=/stack/kubeconfigs/kube-controller-manager
      - --leader-elect=false
      - --secure-port=0
      - --controllers=*,-node-lifecycle-controller
      - --root-ca-file=/stack/ca.crt
      - --service-account-private-key-file=/stack/state/service-accounts.key
      - --flex-volume-plugin-dir=/stack/state/flex-volumes
      - --kube-api-qps=1000
      - --kube-api-burst=1000
    volumes: ["stack:/stack"]
    depends_on: *seeded

  kube-scheduler:
    <<: *kube-scheduler
    command:
      - --bind-address=0.0.0.0
      - --secure-port=10259
      - --tls-cert-file=/stack/state/tls.crt
      - --tls-private-key-file=/stack/state/tls.key
      - --config=/stack/state/kube-scheduler.yaml

  kube-scheduler-tonnage:
    <<: *kube-scheduler
    command:
      - --bind-address=0.0.0.0
      - --secure-port=10259
      - --tls-cert-file=/stack/state/tls.crt
      - --tls-private-key-file=/stack/state/tls.key
      - --config=/stack/state/kube-scheduler-tonnage.yaml

  kubelet:
    <<: *helper
    command: [kubelet]
    # As process 1 it would ignore SIGTERM.
    init: true
    # Also what makes `up --wait` wait for the last step.
    depends_on:
      register: {condition: service_completed_successfully}

  nats-server:
    <<: *confined
    image: ${NATS_SERVER_IMAGE:-nats:2.15.3}
    command: [--config=/stack/state/nats.conf, --addr=0.0.0.0, --port=4222, --jetstream=true, --store_dir=/stack/nats]
    volumes: ["stack:/stack"]
    ports: ["127.0.0.1:${NATS_PORT:-4222}:4222"]
    depends_on: *configured

  # docker compose run --rm nats sub 'tonnage.events.>'
  nats:
    <<: *confined
    image: ${NATS_CLI_IMAGE:-natsio/nats-box:0.19.7}
    profiles: [cli]
    restart: "no"
    entrypoint: [nats]
    working_dir: /tmp
    environment:
      NATS_CONTEXT: /stack/state/nats-context.json
      HOME: /tmp
      XDG_CONFIG_HOME: /tmp
      XDG_DATA_HOME: /tmp
    tmpfs: ["/tmp:mode=1777"]

  # Tonnage.

  accounting:
    <<: *service
    command: [run, accounting]
    environment:
      <<: *settings
      TONNAGE_KUBE_CLIENT__KUBECONFIG: /stack/kubeconfigs/accounting
      TONNAGE_ACCOUNTING__LISTEN: 0.0.0.0:9440

  scheduler:
    <<: *service
    command: [run, scheduler]
    environment:
      <<: *settings
      TONNAGE_KUBE_CLIENT__KUBECONFIG: /stack/kubeconfigs/scheduler
      TONNAGE_SCHEDULER__LISTEN: 0.0.0.0:9444
      # Accounting exports HAMi's gauges, and a second copy would double every sum.
      TONNAGE_TELEMETRY__CARD_METRICS: "false"

  admission:
    <<: *service
    command: [run, admission]
    environment:
      <<: *settings
      TONNAGE_KUBE_CLIENT__KUBECONFIG: /stack/kubeconfigs/admission
      TONNAGE_ADMISSION__LISTEN: 0.0.0.0:9443
      TONNAGE_ADMISSION__CERT_FILE: /stack/state/tls.crt
      TONNAGE_ADMISSION__KEY_FILE: /stack/state/tls.key
      TONNAGE_ADMISSION__TOKEN_FILE: /stack/state/admission-token

  refit:
    <<: *service
    command: [run, refit]
    environment:
      <<: *settings
      TONNAGE_KUBE_CLIENT__KUBECONFIG: /stack/kubeconfigs/refit
      TONNAGE_REFIT__LISTEN: 0.0.0.0:9445
      TONNAGE_REFIT__CERT_FILE: /stack/state/tls.crt
      TONNAGE_REFIT__KEY_FILE: /stack/state/tls.key

  topology:
    <<: *service
    command: [run, topology]
    environment:
      <<: *settings
      TONNAGE_KUBE_CLIENT__KUBECONFIG: /stack/kubeconfigs/topology
      TONNAGE_TOPOLOGY__LISTEN: 0.0.0.0:49021

  view:
    <<: *service
    command: [run, view]
    environment:
      <<: *settings
      TONNAGE_KUBE_CLIENT__KUBECONFIG: /stack/kubeconfigs/view
      TONNAGE_VIEW__LISTEN: 0.0.0.0:9447
      TONNAGE_VIEW__CERT_FILE: /stack/state/view.crt
      TONNAGE_VIEW__KEY_FILE: /stack/state/view.key
      TONNAGE_VIEW__ANY_NODE_REPORTERS: admin,tonnage:simulated-kubelet,system:serviceaccount:tonnage:tonnage-agent

  # Drops traces until the viewer runs, so that the profile can be turned on at any time.
  trace-relay:
    <<: *helper
    command: [trace-relay, "http://jaeger.invalid:4318"]
    volumes: []
    depends_on: *configured

  # docker compose --profile observability up. These run as their images' own users.

  prometheus:
    <<: *observability
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    command: [--config.file=/etc/tonnage/prometheus.yaml, --storage.tsdb.path=/prometheus]
    volumes:
      - prometheus:/prometheus
      - ./services/tonnage_cli/compose/observability/prometheus.yaml:/etc/tonnage/prometheus.yaml:ro
      - ./charts/tonnage/files/alerts.yaml:/etc/tonnage/alerts.yaml:ro
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]

  grafana:
    <<: *observability
    image: ${GRAFANA_IMAGE:-grafana/grafana:12.2.0}
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Editor
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/tonnage/dashboards/tonnage.json
    volumes:
      - ./services/tonnage_cli/compose/observability/grafana-datasources.yaml:/etc/grafana/provisioning/datasources/tonnage.yaml:ro
      - ./services/tonnage_cli/compose/observability/grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/tonnage.yaml:ro
      - ./charts/tonnage/files/dashboard.json:/etc/tonnage/dashboards/tonnage.json:ro
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]

  jaeger:
    <<: *observability
    image: ${JAEGER_IMAGE:-jaegertracing/jaeger:2.11.0}
    # A name that no outside resolver can answer, so traces never go to a stranger called jaeger.
    networks:
      default: {aliases: [jaeger.invalid]}
    ports: ["127.0.0.1:${JAEGER_PORT:-16686}:16686"]

volumes:
  stack:
  prometheus:
